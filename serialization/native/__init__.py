"""The package's own format."""
