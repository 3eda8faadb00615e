"""Whole programs, as their authors would write them for NumPy. `python -m benchmarks.programs` times them."""
