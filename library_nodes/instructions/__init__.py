"""The nodes that lowering and GPU expansions emit, which a printer prints as they stand."""

from sdfg.library_nodes.instructions import dots, hopper, process, rows, tiles

__all__ = ["dots", "hopper", "process", "rows", "tiles"]
