"""Solves and factorisations."""
