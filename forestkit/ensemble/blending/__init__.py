"""Blending unlike forests by how well they predict the rows that they left out."""
