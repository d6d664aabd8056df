"""What all steps share: on a CPU with numba, in plain torch, and on a GPU with Triton."""
