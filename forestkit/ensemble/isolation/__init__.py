"""Isolation forests (Liu, Ting and Zhou, 2008)."""
