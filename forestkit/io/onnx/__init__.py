"""Exporting a model to ONNX. Importing these modules needs onnx."""
