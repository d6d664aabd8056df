import os

# Importing mpi4py starts MPI, so only the processes that a test has set up for it do.
ENABLE_MULTI_DEVICE = "MPI4PY_LIBMPI" in os.environ
