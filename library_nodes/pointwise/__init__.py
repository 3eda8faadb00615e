"""Nodes that compute each element of the result on its own."""
