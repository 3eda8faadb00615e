"""A seeded differential fuzzer of `jit` against NumPy. See docs/fuzzing.md."""
