"""The passes and analyses behind Simplify, LiftMatMul and FuseEpilogue. None of them needs isl.

All take for granted that the graph has its run-time checks in place, so that every access is in range.
"""
