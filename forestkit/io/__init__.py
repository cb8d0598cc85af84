"""Models as files and as ONNX. These modules take arrays and a schema, never an estimator."""
