"""Rows in blocks, and how a function is summed over them."""
