import importlib
import itertools
import os
import re
import subprocess
import sys

import pytest

import samplerkit_patches
from samplerkit_patches import Patch, Wrap, selection
from tests.support.environment import ROOT

SAMPLER = """
def count_kept(scale=1):
    return 2 * scale


class Sampler:
    def draw(self, token):
        return [token]

    @staticmethod
    def static(token):
        return [token]

    @classmethod
    def shared(cls, token):
        return [token]


class Child(Sampler):
    pass
"""
serials = itertools.count()


def add_one(wrapped, instance, args, kwargs):
    return wrapped(*args, **kwargs) + 1


class Toy:
    """An engine on disk that has not been imported. Its `count_kept()` gives 2."""

    def __init__(self, folder, monkeypatch):
        self.name, self.monkeypatch = f"toy{next(serials)}", monkeypatch
        self.folder = folder / self.name
        self.write("__init__.py", "__version__ = '1.4'")
        self.write("sampler.py", SAMPLER)
        monkeypatch.syspath_prepend(folder)

    def write(self, file, source):
        (self.folder / file).parent.mkdir(parents=True, exist_ok=True)
        (self.folder / file).write_text(source)
        importlib.invalidate_caches()

    def load(self, module="sampler"):
        return importlib.import_module(f"{self.name}.{module}")

    def patch(self, fault="short", **fields):
        defaults = {
            "modules": (f"{self.name}.sampler",),
            "plan": lambda sampler: [Wrap(sampler, "count_kept", add_one)],
        }
        name = f"{self.name}.{fault}"
        described = {"name": name, "engine": self.name, "symptom": "", "changes_output": True}
        patch = Patch(**described, **{**defaults, **fields})
        self.monkeypatch.setitem(selection.registry(), name, patch)
        return name


@pytest.fixture
def toy(tmp_path, monkeypatch):
    yield Toy(tmp_path, monkeypatch)
    samplerkit_patches.revert()


class Site:
    """A folder of installed packages, and a new Python that has it on its path."""

    def __init__(self, folder):
        self.folder = folder

    def install(self, name, version, files, entry_point=None):
        info = f"{name}-{version}.dist-info"
        metadata = f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"
        files = {**files, f"{info}/METADATA": metadata}
        if entry_point:
            files[f"{info}/entry_points.txt"] = f"[samplerkit]\n{name} = {entry_point}\n"
        for file, text in files.items():
            (self.folder / file).parent.mkdir(exist_ok=True)
            (self.folder / file).write_text(text)

    def python(self, *arguments, **variables):
        inherited = {k: v for k, v in os.environ.items() if "SAMPLERKIT_PATCHES" not in k}
        paths = os.pathsep.join(filter(None, [str(self.folder), os.environ.get("PYTHONPATH")]))
        return subprocess.run(
            [sys.executable, *arguments],
            env={**inherited, "PYTHONPATH": paths, **variables},
            cwd=self.folder,
            capture_output=True,
            text=True,
            timeout=120,
        )


@pytest.fixture
def site(tmp_path):
    """Holds an engine, and the third party's package for it exactly as the manual gives it."""
    manual = (ROOT / "docs/patches.md").read_text().partition("## Adding your own")[2]
    plugin = re.search(r"```python\n(.*?)```", manual, re.DOTALL)[1]
    engine = {"myengine/__init__.py": "__version__ = '1.4'", "myengine/sampler.py": SAMPLER}
    site = Site(tmp_path)
    site.install("myengine", "1.4", engine)
    site.install("theirs", "1", {"myengine_samplerkit.py": plugin}, "myengine_samplerkit")
    return site
