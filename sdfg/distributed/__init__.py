"""Running a graph on the chunks of Dask arrays."""
