"""Run the GPU tests and then the GPU benchmark, with no network, and write one report.

It needs a checkout, torch, Triton and numba. Anything else comes from wheels that `--fetch` has
put into the checkout on a machine with a network.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from importlib.util import find_spec
from pathlib import Path

ROOT = Path(__file__).parents[1]
WHEELS = ROOT / ".wheels"
# Each distribution, with the module that shows it to be there.
NEEDED = {
    name: name for name in ["pydantic", "pluggy", "packaging", "cachetools", "pytest", "hypothesis"]
}
NEEDED |= {"ruamel.yaml": "ruamel", "lazy-loader": "lazy_loader"}
NEEDED |= {"typer": "typer", "rich": "rich", "httpx": "httpx"}
TESTS = """
    self_test gpu kernels deep_cuts spared_copies slots against_definitions edges state rules
    added_steps
"""
# The tests' limit leaves the benchmark its time, and both together stay within ten minutes.
TEST_SECONDS, TOTAL_SECONDS = 380, 580
DESCRIBE = """
import numba, sys, torch, triton
print(torch.cuda.get_device_name() if torch.cuda.is_available() else "No GPU", end="; ")
print(f"Python {sys.version.split()[0]}, torch {torch.__version__}, Triton {triton.__version__}")
"""


def fetch(python_version):
    platforms = [f"--platform=manylinux_2_{minor}_x86_64" for minor in (17, 28)]
    options = ["--only-binary=:all:", f"--python-version={python_version}", *platforms]
    options += ["--platform=manylinux2014_x86_64", f"--dest={WHEELS}"]
    return subprocess.call([sys.executable, "-m", "pip", "download", "-q", *options, *NEEDED])


def install_missing(folder):
    """Into a folder of its own, so that the machine's environment stays as it is."""
    if missing := [name for name, module in NEEDED.items() if find_spec(module) is None]:
        pip = [sys.executable, "-m", "pip", "install", "-q", "--no-index", f"--target={folder}"]
        if subprocess.call([*pip, f"--find-links={WHEELS}", *missing]):
            sys.exit(
                f"{', '.join(missing)} missing: run this with --fetch where there is a network"
            )


def run(arguments, environment, seconds):
    """Whether it passed, and what it printed, also if its time ran out."""
    options = {
        "cwd": ROOT,
        "env": environment,
        "stdout": subprocess.PIPE,
        "stderr": subprocess.STDOUT,
    }
    try:
        done = subprocess.run([sys.executable, "-u", *arguments], timeout=seconds, **options)
    except subprocess.TimeoutExpired as late:
        return (
            False,
            f"{(late.output or b'').decode(errors='replace')}\nStopped after {seconds:.0f} s.",
        )
    return done.returncode == 0, done.stdout.decode(errors="replace").strip()


def report(out, rehearse):
    deadline = time.monotonic() + TOTAL_SECONDS
    with tempfile.TemporaryDirectory() as extra:
        install_missing(extra)
        paths = [ROOT / "core", ROOT / "patches", ROOT / "plugins", ROOT, extra]
        paths += filter(None, [os.environ.get("PYTHONPATH")])
        environment = os.environ | {
            "PYTHONPATH": os.pathsep.join(map(str, paths)),
            "SAMPLERKIT_TEST_GPU": str(int(not rehearse)),
        }
        found, machine = run(["-c", DESCRIBE], environment, 60)
        if not found or ("No GPU" in machine and not rehearse):
            sys.exit(f"{machine}\nThis needs torch, Triton, numba and a GPU; or --rehearse.")
        title = "Rehearsal on a CPU: its times say nothing of a GPU" if rehearse else "GPU report"
        out.write_text(f"# {title}\n\n{machine}\n", "utf-8")

        marks = "(gpu or triton) and not (slow or downloads)"
        tests = [f"tests/core/test_{name}.py" for name in TESTS.split()]
        pytest = ["-m", "pytest", "-q", "--tb=short", "-p", "no:cacheprovider", "-m", marks, *tests]
        benchmark = ["-m", "benchmarks", "--device", "rehearsal" if rehearse else "cuda"]
        all_passed = True
        for name, arguments, most in [
            ("Tests", pytest, TEST_SECONDS),
            ("Benchmark", benchmark, 999),
        ]:
            passed, output = run(arguments, environment, min(most, deadline - time.monotonic()))
            all_passed &= passed
            body = output if arguments is benchmark else f"```text\n{output}\n```"
            with out.open("a", encoding="utf-8") as file:
                file.write(f"\n## {name}: {'passed' if passed else 'FAILED'}\n\n{body}\n")
    print(out.read_text("utf-8"))
    return int(not all_passed)


if __name__ == "__main__":
    parser = argparse.ArgumentParser("python -m benchmarks.gpu_report", description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("gpu-report.md"))
    parser.add_argument("--fetch", metavar="PYTHON", help="only get the wheels, for this version")
    parser.add_argument("--rehearse", action="store_true", help="on a CPU, in Triton's interpreter")
    options = parser.parse_args()
    sys.exit(fetch(options.fetch) if options.fetch else report(options.out, options.rehearse))
