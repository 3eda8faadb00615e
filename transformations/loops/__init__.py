"""The steps on loops."""
