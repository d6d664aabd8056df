"""Running a program on the stand-in with the real mpi4py and Open MPI."""

import fcntl
import os
import socket
import struct
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).parents[2]
OPEN_MPI = ROOT / ".nox/openmpi"

# Open MPI listens on every interface whatever it is told, so it gets a network with loopback
# alone. It gets its own process ids too, so that a timeout ends its daemon and workers as well.
ISOLATED = ["unshare", "--map-root-user", "--net", "--pid", "--mount-proc", "--kill-child"]


def python(*arguments):
    with tempfile.TemporaryDirectory() as folder:
        paths = [os.environ.get("PYTHONPATH"), ROOT, ROOT / "tests/trtllm/stand_in"]
        env = os.environ | {
            "PATH": f"{OPEN_MPI}/bin:{os.environ['PATH']}",
            "PYTHONPATH": ":".join(str(path) for path in paths if path),
            "TMPDIR": folder,
            "MPI4PY_LIBMPI": str(OPEN_MPI / "lib/libmpi.so.40"),
            "OMPI_ALLOW_RUN_AS_ROOT": "1",
            "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
            "OMPI_MCA_btl": "self,vader,tcp",  # Shared memory does not reach spawned workers.
            "OMPI_MCA_btl_tcp_if_include": "lo",
            "OMPI_MCA_oob_tcp_if_include": "lo",
            "OMPI_MCA_rmaps_base_oversubscribe": "1",
            "OMPI_MCA_mpi_yield_when_idle": "1",
        }
        command = [*ISOLATED, sys.executable, "-m", "tests.trtllm.mpi", *map(str, arguments)]
        return subprocess.run(command, env=env, capture_output=True, text=True, timeout=300)


if __name__ == "__main__":
    SIOCSIFFLAGS, IFF_UP = 0x8914, 1
    fcntl.ioctl(socket.socket(), SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))
    sys.exit(subprocess.call([sys.executable, *sys.argv[1:]]))
