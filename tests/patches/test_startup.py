"""In a new Python, with a third party's engine and patch installed."""

import pytest

NAME = "myengine.one-too-few"
COUNT = "from myengine import sampler; print(sampler.count_kept())"
AUTO = "import samplerkit_patches.auto"
MODULES = "import sys; print(*sys.modules)"


@pytest.mark.parametrize(
    ("program", "variables", "kept"),
    [
        (COUNT, {}, 2),
        (f"{AUTO}; {COUNT}", {}, 3),
        (f"import myengine.sampler; {AUTO}; {COUNT}", {}, 3),
        (f"{AUTO}; {COUNT}", {"SAMPLERKIT_PATCHES": f"-{NAME}"}, 2),
        (COUNT, {"SAMPLERKIT_PATCHES": "all"}, 3),
        (COUNT, {"SAMPLERKIT_PATCHES": f"all, -{NAME}"}, 2),
        (COUNT, {"TLLM_SAMPLERKIT_PATCHES": NAME}, 3),
        (COUNT, {"SAMPLERKIT_PATCHES": "none", "TLLM_SAMPLERKIT_PATCHES": "all"}, 2),
    ],
)
def test_ways_of_turning_patches_on(site, program, variables, kept):
    result = site.python("-c", program, **variables)
    assert (result.stdout, result.stderr) == (f"{kept}\n", "")


def test_a_worker_that_inherits_only_tllm_variables_is_patched(site):
    program = f"""
import os, subprocess, sys
kept = {{k: v for k, v in os.environ.items() if k.startswith(("TLLM", "PYTHONPATH"))}}
subprocess.run([sys.executable, "-c", {COUNT!r}], env=kept)
"""
    assert site.python("-c", program, SAMPLERKIT_PATCHES="all").stdout == "3\n"


def test_without_the_variable_nothing_is_imported(site):
    modules = site.python("-c", MODULES).stdout.split()
    assert "os" in modules
    assert not [name for name in modules if name.startswith(("samplerkit", "wrapt", "pluggy"))]


def test_with_it_nothing_heavy_is(site):
    modules = set(site.python("-c", MODULES, SAMPLERKIT_PATCHES="all").stdout.split())
    assert "samplerkit_patches" in modules
    assert not modules & {"myengine", "numba", "numpy", "torch", "transformers", "triton"}


def test_an_unknown_name_stops_python_and_lists_the_known_ones(site):
    result = site.python("-c", COUNT, SAMPLERKIT_PATCHES="all,exllamav2.drie")
    assert (result.returncode, result.stdout) == (2, "")
    (line,) = result.stderr.splitlines()
    assert all(part in line for part in ("SAMPLERKIT_PATCHES", "'exllamav2.drie'", NAME))
