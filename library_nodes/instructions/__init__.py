"""Nodes that stand for instructions of the hardware."""
