"""A graph as C with OpenMP."""
