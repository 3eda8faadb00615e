"""The expansions of products for a GPU."""

from sdfg.library_nodes.matmul.cuda import auto  # noqa: F401 (registers expansions)
