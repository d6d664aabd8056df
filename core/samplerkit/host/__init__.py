"""The path for logits in host memory: one row at a time, on numba kernels."""
