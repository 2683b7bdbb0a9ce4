"""Compile Python kernels with numba once, and load the machine code without numba ever after."""
