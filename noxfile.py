"""One pinned environment per engine version, because the engines' requirements conflict.

`nox` runs everything; `nox -s vllm-0.35.0 -- -k dry` runs part of one session.
"""

import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import nox

nox.options.default_venv_backend = "uv"
nox.options.reuse_venv = "yes"
nox.options.sessions = ["everything"]

PYTHON = "3.11"
LLAMA_CPP = Path(".nox/llama.cpp")


def install(session, pins):
    """The pins are complete, less the engines' CUDA-only requirements: hence --no-deps."""
    # PyPI has no CPU build of torch. It comes from PIP_FIND_LINKS or from PyTorch's own index.
    links = [f"--find-links={link}" for link in os.environ.get("PIP_FIND_LINKS", "").split()]
    source = links or ["--torch-backend=cpu"]
    session.install("-q", "--no-deps", *source, "-r", f"tests/environments/{pins}.txt")
    session.install("-q", "--no-deps", "--reinstall-package=samplerkit", "-e", ".")
    # Without bytecode, each engine start compiles torch and the engine again.
    session.env["PYTHONDONTWRITEBYTECODE"] = None
    # Two versions of numba would overwrite each other's compiled kernels.
    numba = re.search(r"^numba==(.*)", Path(f"tests/environments/{pins}.txt").read_text(), re.M)[1]
    session.env["NUMBA_CACHE_DIR"] = str(Path(f".nox/numba-{numba}").resolve())


def install_llama_cpp(session):
    if not (LLAMA_CPP / "lib/libllama.so").exists():
        create = ["micromamba", "create", "-qy", "-p", LLAMA_CPP.resolve(), "-c", "conda-forge"]
        session.run_install(*create, "llama.cpp=9222=cpu*", external=True)


def pytest(session, *folders):
    chosen = any(argument.startswith("tests") for argument in session.posargs)
    session.run("pytest", "-q", *([] if chosen else folders), *session.posargs)


@nox.session(venv_backend="none")
def everything(session):
    """The engines one at a time, and meanwhile on a second core the other sessions."""
    with tempfile.TemporaryFile("w+") as log:
        command = [sys.executable, "-m", "nox", "--tags"]
        library = subprocess.Popen([*command, "library"], stdout=log, stderr=log)
        failed = [subprocess.call([*command, "engine"]), library.wait()]
        log.seek(0)
        print(log.read(), flush=True)
    if any(failed):
        session.error("see the failed sessions above")


@nox.session(python=PYTHON, tags=["library"])
def lint(session):
    install(session, "core")
    session.run("ruff", "check")
    session.run("ruff", "format", "--check")
    session.run("mypy")


@nox.session(python=PYTHON, tags=["library"])
def core(session):
    """All that needs no engine but transformers."""
    install(session, "core")
    install_llama_cpp(session)
    pytest(
        session,
        "tests/core",
        "tests/patches",
        "tests/conformance",
        "tests/transformers",
        "tests/trtllm",
        "tests/check",
    )


@nox.session(python=PYTHON, tags=["library"])
def release(session):
    """Builds the package, and installs it from a wheel and from git."""
    install(session, "core")
    session.install("-q", "uv")
    pytest(session, "tests/release")


def engine_session(pins, *folders, prepare=None):
    @nox.session(name=pins, python=PYTHON, tags=["engine"])
    def run(session):
        install(session, pins)
        if prepare:
            prepare(session)
        pytest(session, *folders)


def install_vllm_platform(session):
    session.install("-q", "--no-deps", "-e", "tests/support/vllm_cpu")


def build_exllamav2_sampler(session):
    session.run_install("python", "-m", "tests.support.exllamav2_build")


engine_session("vllm-0.35.0", "tests/vllm", prepare=install_vllm_platform)
engine_session("vllm-0.32.0", "tests/vllm_v1", prepare=install_vllm_platform)
engine_session("aphrodite-0.23.0", "tests/aphrodite")
engine_session("aphrodite-0.24.1", "tests/aphrodite")
engine_session("exllamav2-0.2.4", "tests/exllamav2", prepare=build_exllamav2_sampler)
engine_session("exllamav2-0.3.2", "tests/exllamav2", prepare=build_exllamav2_sampler)
engine_session("nanovllm", "tests/nanovllm")
