"""Our own steps: the `STEP` of each file here.

A step's tuned kernels are optional, and lie beside it. For dry.py:

    dry_cpu.py   `apply(row)`, on numba. A history step may add `find` and `scatter`, for a history
                 on the host with its logits on a GPU.
    dry_gpu.py   Triton: a history step's `KERNELS`, or functions that the fused kernels call.
"""

import pkgutil
from importlib import import_module

from samplerkit.hooks import hookimpl
from samplerkit.steps.base import Step


@hookimpl
def samplerkit_steps() -> list[Step]:
    names = (module.name for module in pkgutil.iter_modules(__path__))
    files = (name for name in names if not name.endswith(("_cpu", "_gpu")))
    return [import_module(f"{__name__}.{name}").STEP for name in files]
