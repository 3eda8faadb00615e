"""Pictures of graphs, and what else a notebook shows. Nothing here is imported until it is used."""
