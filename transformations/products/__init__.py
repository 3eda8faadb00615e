"""The steps that find, fuse and round products."""
