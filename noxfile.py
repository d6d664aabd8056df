"""One pinned environment per engine version, because the engines' requirements conflict.

`nox` runs `quick`, and `nox -s rest` all the others.
`nox -s vllm-0.36.0 -- -k dry` runs part of one.
"""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import nox

nox.options.default_venv_backend = "uv"
nox.options.reuse_venv = "yes"
nox.options.sessions = ["quick"]

PYTHON = "3.11"
VLLM = "0.36.0"
LLAMA_CPP = Path(".nox/llama.cpp")
OPEN_MPI = Path(".nox/openmpi")
VLLM_SOURCE = Path(".nox/vllm-source")
CLIENTS = Path(".nox/clients")
ENVIRONMENTS = Path("tests/environments")
# On Linux, PyPI has no CPU build of torch. It comes from PIP_FIND_LINKS or PyTorch's own index.
LINKS = [f"--find-links={link}" for link in os.environ.get("PIP_FIND_LINKS", "").split()]
TORCH_SOURCE = LINKS or ["--torch-backend=cpu"]
ENGINES = []
QUICK_FOLDERS = ["tests/core", "tests/patches", "tests/conformance", "tests/transformers"]


def install(session, pins, folder=ENVIRONMENTS):
    """The pins are complete, less the engines' CUDA-only requirements: hence --no-deps."""
    pins = folder / f"{pins}.txt"
    session.install("-q", "--no-deps", *TORCH_SOURCE, "-r", pins)
    session.install("-q", "--no-deps", "--reinstall-package=samplerkit", "-e", ".")
    # Without bytecode, each engine start compiles torch and the engine again.
    session.env["PYTHONDONTWRITEBYTECODE"] = None
    # Two versions of numba would overwrite each other's compiled kernels.
    numba = re.search(r"^numba==(.*)", pins.read_text(), re.M)[1]
    session.env["NUMBA_CACHE_DIR"] = str(Path(f".nox/numba-{numba}").resolve())


def install_llama_cpp(session):
    if not (LLAMA_CPP / "lib/libllama.so").exists():
        create = ["micromamba", "create", "-qy", "-p", LLAMA_CPP.resolve(), "-c", "conda-forge"]
        session.run_install(*create, "llama.cpp=9222=cpu*", external=True)


def install_open_mpi(session):
    if not (OPEN_MPI / "lib/libmpi.so.40").exists():
        create = ["micromamba", "create", "-qy", "-p", OPEN_MPI.resolve(), "-c", "conda-forge"]
        session.run_install(*create, "openmpi=4.1.6", external=True)


def pytest(session, *selection):
    chosen = any(argument.startswith("tests") for argument in session.posargs)
    session.run("pytest", "-q", *([] if chosen else selection), *session.posargs)


@nox.session
def quick(session):
    """The core, the patch machinery and transformers, on any supported Python."""
    # uv keeps each version in its output file that suits this Python and machine.
    pins = Path(shutil.copy(ENVIRONMENTS / "core.txt", session.virtualenv.location))
    wanted = ["pyproject.toml", "--extra=transformers", ENVIRONMENTS / "quick.in"]
    options = ["-q", "--only-binary=:all:", f"--output-file={pins}", *TORCH_SOURCE]
    session.run_install("uv", "pip", "compile", *wanted, *options)
    install(session, "core", pins.parent)
    # Each worker loads torch and the model, so more of them would cost much and gain little.
    workers = ["--numprocesses=auto", "--maxprocesses=4", "--dist=worksteal"]
    left_out = f"gpu or slow or {'interpreted' if sys.platform == 'linux' else 'triton'}"
    pytest(session, *QUICK_FOLDERS, *workers, "-m", f"not ({left_out})")


@nox.session(venv_backend="none")
def rest(session):
    """All but `quick`, two at a time, since a session keeps about one core busy."""
    longest, *others = (["-s", name] for name in ENGINES)
    # The library's sessions share what they install, so they run one after another.
    selections = [longest, ["--tags", "library"], *others]
    with ThreadPoolExecutor(2) as pool:
        exit_codes = list(pool.map(run_nox, selections))
    if failed := [it[-1] for it, code in zip(selections, exit_codes, strict=True) if code]:
        session.error(f"failed: {', '.join(failed)}")


def run_nox(selection):
    """Its output is printed at its end, so that two runs do not mix theirs."""
    # Not a pipe, which a process that an engine has left behind would keep open.
    with tempfile.TemporaryFile("w+", errors="replace") as log:
        command = [sys.executable, "-m", "nox", *selection]
        exit_code = subprocess.call(command, stdout=log, stderr=log)
        log.seek(0)
        print(log.read(), flush=True)
    return exit_code


@nox.session(python=PYTHON, tags=["library"])
def lint(session):
    install(session, "core")
    session.run("ruff", "check")
    session.run("ruff", "format", "--check")
    session.run("mypy")
    session.run("lint-imports", "--no-cache")


@nox.session(python=PYTHON, tags=["library"])
def core(session):
    """`check`, and TensorRT-LLM's stand-in. The benchmarks use this environment too."""
    install(session, "core")
    install_llama_cpp(session)
    install_open_mpi(session)
    pytest(session, "tests/check", "tests/trtllm")


@nox.session(python=PYTHON, tags=["library"])
def slow(session):
    """The tests that `quick` leaves out: llama.cpp as a peer, and Triton's long ones."""
    install(session, "core")
    install_llama_cpp(session)
    session.install("-q", "--no-deps", "--target=.nox/triton-3.6", "triton==3.6.0")
    pytest(session, *QUICK_FOLDERS, "-m", "slow or interpreted")


@nox.session(python=PYTHON, tags=["library"])
def release(session):
    """Builds the package, and installs it from a wheel and from git."""
    install(session, "core")
    pytest(session, "tests/release")


def engine_session(pins, *folders, prepare=None, name=None):
    ENGINES.append(name or pins)

    @nox.session(name=name or pins, python=PYTHON, tags=["engine"])
    def run(session):
        install(session, pins)
        if prepare:
            prepare(session)
        pytest(session, *folders)


def install_vllm_platform(session):
    session.install("-q", "--no-deps", "-e", "tests/support/vllm_cpu")


def install_clients(session):
    """In an environment of their own, since their pins conflict with the engine's."""
    install_vllm_platform(session)
    uv = nox.virtualenv.UV
    session.run_install(
        uv, "venv", "-q", "--allow-existing", f"--python={PYTHON}", CLIENTS, external=True
    )
    wanted = ["--no-deps", f"--python={CLIENTS}", "-r", ENVIRONMENTS / "clients.txt"]
    session.run_install(uv, "pip", "install", "-q", *wanted, external=True)


def download_vllm_source(session):
    """For its tests, which the wheel lacks. Nothing is built."""
    install_vllm_platform(session)
    tools = (VLLM_SOURCE / "tools").resolve()
    session.install("-q", "--no-deps", f"--target={tools}", "-r", ENVIRONMENTS / "vllm-source.txt")
    if not (VLLM_SOURCE / f"vllm-{VLLM}.tar.gz").exists():
        # With these, vLLM's setup.py gives its metadata without looking for a GPU.
        env = {"VLLM_TARGET_DEVICE": "empty", "VLLM_VERSION_OVERRIDE": VLLM}
        options = ["-q", "--no-deps", "--no-binary=vllm", "--no-build-isolation"]
        download = ["python", "-m", "pip", "download", *options, f"--dest={VLLM_SOURCE}"]
        session.run_install(*download, f"vllm=={VLLM}", env=env | {"PYTHONPATH": str(tools)})


def install_sglang_kernels(session):
    session.install("-q", "--no-deps", "-e", "tests/support/sglang_cpu")


def build_exllamav2_sampler(session):
    session.run_install("python", "-m", "tests.support.exllamav2_build")


engine_session(f"vllm-{VLLM}", "tests/vllm", prepare=install_clients)
engine_session(f"vllm-{VLLM}", "tests/vllm_own", prepare=download_vllm_source, name="vllm-own")
engine_session("vllm-0.32.0", "tests/vllm_v1", prepare=install_vllm_platform)
engine_session("vllm-0.30.0", "tests/vllm_old", prepare=install_vllm_platform)
engine_session("sglang-1.0.1", "tests/sglang", prepare=install_sglang_kernels)
engine_session("aphrodite-0.23.0", "tests/aphrodite")
engine_session("aphrodite-0.24.1", "tests/aphrodite")
engine_session("exllamav2-0.2.4", "tests/exllamav2", prepare=build_exllamav2_sampler)
engine_session("exllamav2-0.3.2", "tests/exllamav2", prepare=build_exllamav2_sampler)
engine_session("nanovllm", "tests/nanovllm")
