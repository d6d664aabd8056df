"""Build the CPU half of ExLlamaV2's extension from the sources inside the installed package.

ExLlamaV2 starts a CUDA build on import unless it finds a module named `exllamav2_ext`. This makes
one that holds the engine's real sampling code and nothing else.
"""

import hashlib
import subprocess
import sysconfig
import tempfile
from importlib.metadata import version
from pathlib import Path

PATHS = sysconfig.get_paths()
SITE = Path(PATHS["platlib"])
SOURCES = SITE / "exllamav2/exllamav2_ext"
LIBRARY = SITE / "exllamav2_ext.so"
STAMP = SITE / "exllamav2_ext.stamp"

EXPORTS = [
    "apply_rep_penalty",
    "count_match",
    "fast_copy_cpu",
    "fast_fadd_cpu",
    "fast_fill_cpu_ones_bool",
    "logit_filter_exclusive",
    "partial_strings_match",
    "sample_basic",
]
# The sampling sources include these without using them.
UNUSED_HEADERS = [
    "ATen/cuda/CUDAContext.h",
    "c10/cuda/CUDAGuard.h",
    "cuda_fp16.h",
    "cuda_runtime.h",
]


def module_source():
    # The generator needs this one function from a file that is otherwise CUDA.
    cache = (SOURCES / "ext_cache.cpp").read_text()
    start = cache.index("int count_match")
    count_match = cache[start : cache.index("\n}", start) + 2]
    exports = "".join(f'module.def("{name}", &{name});' for name in EXPORTS)
    return f"""
        #include "ext_sampling.cpp"
        #include "cpp/generator.cpp"
        {count_match}
        PYBIND11_MODULE(exllamav2_ext, module) {{ {exports} }}
    """


def build(folder):
    for header in UNUSED_HEADERS:
        (folder / header).parent.mkdir(parents=True, exist_ok=True)
        (folder / header).write_text("")
    (folder / "module.cpp").write_text(module_source())
    torch = SITE / "torch"
    headers = [torch / "include", torch / "include/torch/csrc/api/include", PATHS["include"]]
    flags = ["-std=c++20", "-fPIC", "-w", *(f"-I{path}" for path in (folder, SOURCES, *headers))]

    def gcc(*arguments):
        subprocess.run(["g++", *flags, *arguments], cwd=folder, check=True)

    # The arithmetic is optimised as in the engine's own build. The glue gains nothing by it.
    arithmetic = ["sampling.cpp", "sampling_avx2.cpp", "profiling.cpp"]
    gcc("-c", "-Ofast", *(SOURCES / "cpp" / name for name in arithmetic))
    gcc("-c", "module.cpp")
    linked = [f"-l{name}" for name in ("c10", "torch", "torch_cpu", "torch_python")]
    search = [f"-L{torch / 'lib'}", "-Wl,-rpath,$ORIGIN/torch/lib"]
    gcc("-shared", *folder.glob("*.o"), *search, *linked, "-o", "built.so")
    (folder / "built.so").replace(LIBRARY)


def main():
    recipe = hashlib.sha256(Path(__file__).read_bytes()).hexdigest()
    wanted = f"exllamav2 {version('exllamav2')}, torch {version('torch')}, recipe {recipe}"
    if LIBRARY.exists() and STAMP.exists() and STAMP.read_text() == wanted:
        return
    with tempfile.TemporaryDirectory(dir=SITE) as folder:
        build(Path(folder))
    STAMP.write_text(wanted)


if __name__ == "__main__":
    main()
