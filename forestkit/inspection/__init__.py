"""Fitted trees for people to read. These modules take arrays and a schema, never an estimator."""
