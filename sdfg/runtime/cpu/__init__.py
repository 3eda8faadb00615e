"""Building and running graphs on the CPU."""
