"""The expansions of products for a CPU."""

from sdfg.library_nodes.matmul.cpu import auto  # noqa: F401 (registers expansions)
