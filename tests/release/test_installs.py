"""The package as users get it: built, and installed far from the checkout."""

import os
import shlex
import subprocess
import sys
import zipfile
from email import message_from_bytes

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tests.support.environment import ROOT
from tests.support.manual import blocks

PINS = ROOT / "tests/environments"
# The others hold clients and build tools, beside which samplerkit is not installed.
OUR_PINS = sorted({*PINS.glob("*.txt")} - {PINS / "clients.txt", PINS / "vllm-source.txt"})
LINKS = [f"--find-links={link}" for link in os.environ.get("PIP_FIND_LINKS", "").split()]


def run(*command, cwd, **environment):
    environment = os.environ | {"COLUMNS": "100"} | environment
    return subprocess.run(command, cwd=cwd, env=environment, text=True, capture_output=True)


def succeed(*command, cwd, **environment):
    result = run(*command, cwd=cwd, **environment)
    assert result.returncode == 0, result.stderr
    return result.stdout


def install(folder, requirement):
    """Resolved as for any user, but to the pinned versions, and with the CPU build of torch."""
    succeed("uv", "venv", "--allow-existing", f"--python={sys.executable}", "env", cwd=folder)
    source = LINKS or ["--torch-backend=cpu"]
    constraints = f"--constraint={PINS / 'core.txt'}"
    succeed("uv", "pip", "install", "--python=env", constraints, *source, requirement, cwd=folder)
    return folder / "env/bin"


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    # By way of the source distribution, which must be whole too.
    succeed("uv", "build", f"--out-dir={folder}", cwd=ROOT)
    (wheel,) = folder.glob("*.whl")
    return wheel


def metadata_file(wheel, name):
    archive = zipfile.ZipFile(wheel)
    return archive.read(next(n for n in archive.namelist() if n.endswith(f".dist-info/{name}")))


def test_the_wheel_is_whole(wheel):
    names = set(zipfile.ZipFile(wheel).namelist())
    packages = [path.parent for path in ROOT.glob("*/samplerkit*/__init__.py")]
    assert len(packages) == 8
    assert {f"{package.name}/py.typed" for package in packages} <= names
    assert {"samplerkit_patches.pth", "samplerkit/config/presets/creative.toml"} <= names
    assert not [name for name in names if name.startswith("tests") or "__pycache__" in name]
    groups = ["vllm.general_plugins", "vllm.logits_processors", "aphrodite.general_plugins"]
    for group in ["console_scripts", "samplerkit", "sglang.srt.plugins", *groups]:
        assert f"[{group}]" in metadata_file(wheel, "entry_points.txt").decode()


@pytest.mark.parametrize("pins", OUR_PINS, ids=lambda path: path.stem)
def test_it_moves_no_pin_of_an_engines_environment(wheel, pins):
    pairs = (line.split()[0].split("==") for line in pins.read_text().splitlines())
    pinned = {canonicalize_name(name): version for name, version in pairs}
    required = message_from_bytes(metadata_file(wheel, "METADATA")).get_all("Requires-Dist")
    for requirement in map(Requirement, required):
        assert {bound.operator for bound in requirement.specifier} <= {">="}
        if not requirement.marker or requirement.marker.evaluate({"extra": ""}):
            assert pinned[canonicalize_name(requirement.name)] in requirement.specifier


def assert_the_demo_runs(programs, folder):
    printed = succeed(programs / "samplerkit", "demo", "--max-tokens=24", cwd=folder)
    (counts,) = [line for line in printed.splitlines() if "Repeated tokens" in line]
    without, with_dry = (int(part.split()[0]) for part in counts.split("tokens: ")[1:])
    assert without > with_dry == 0


def test_the_wheel_without_and_with_the_extra(wheel, tmp_path):
    programs = install(tmp_path, str(wheel))
    result = run(programs / "samplerkit", "demo", cwd=tmp_path)
    assert result.returncode == 2
    assert '".[transformers]"' in result.stderr
    assert "Traceback" not in result.stderr
    assert "xtc" in succeed(programs / "samplerkit", "preset", "creative", cwd=tmp_path)
    hooked = run(programs / "python", "-c", "", cwd=tmp_path, SAMPLERKIT_PATCHES="bogus")
    assert "exllamav2.dry" in hooked.stderr

    assert_the_demo_runs(install(tmp_path, f"{wheel}[transformers]"), tmp_path)
    doctor, _, explain = blocks("README.md", "sh")[-1].splitlines()
    for line, expected in [(doctor, "transformers"), (explain, "min_p")]:
        program, *arguments = shlex.split(line, comments=True)
        assert expected in succeed(programs / program, *arguments, cwd=tmp_path)


def test_a_git_url(tmp_path):
    programs = install(tmp_path, f"samplerkit[transformers] @ git+{ROOT.as_uri()}")
    assert_the_demo_runs(programs, tmp_path)
