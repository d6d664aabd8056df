"""Triton functions that the steps' kernels are built from."""
