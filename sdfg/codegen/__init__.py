"""The printers, which turn a lowered graph into C or CUDA and decide nothing."""
