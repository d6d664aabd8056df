"""For logits in host memory: one row at a time, on numba kernels."""
