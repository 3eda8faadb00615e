"""The front end: NumPy code, and the functions on arrays that are built on it."""
