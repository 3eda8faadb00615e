"""The choices of the default pipeline: which loops to fuse, reorder, run on threads and vectorise."""
