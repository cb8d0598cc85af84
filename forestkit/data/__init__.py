"""Turning users' tables into the arrays that kernels read: input checks, the schema and ranks."""
