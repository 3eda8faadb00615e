"""NumPy's functions on stand-ins."""
