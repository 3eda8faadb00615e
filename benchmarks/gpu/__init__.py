"""Benchmarks that need a GPU, the extra `cuda`, and PyTorch."""
