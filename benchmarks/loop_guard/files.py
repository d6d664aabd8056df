"""Ordinary text: the start of files that are installed in this environment."""

import random
import sysconfig
from functools import cache
from pathlib import Path

from benchmarks.workloads import encode

TOKENS = 8192
FILES = 1500
# The scarce kinds take up to a quarter each, and code fills the rest.
KINDS = {
    "JSON": {".json"},
    "tables": {".csv", ".tsv", ".tab", ".dat", ".afm"},
    "prose": {".md", ".rst", ".txt", "METADATA", "LICENSE"},
    "code": {".py", ".pyi", ".c", ".h", ".cpp", ".hpp", ".cu", ".cuh", ".js", ".css", ".html"},
}


def installed_paths():
    packages, stdlib = (Path(sysconfig.get_path(name)) for name in ("purelib", "stdlib"))
    # The interpreter's own site-packages is not part of this environment.
    standard = [path for path in stdlib.rglob("*") if "site-packages" not in path.parts]
    paths = sorted(packages.rglob("*")) + sorted(standard)
    # Bytecode comes and goes, and would change the order of the rest.
    paths = [path for path in paths if "__pycache__" not in path.parts]
    random.Random(0).shuffle(paths)
    return paths


def opening(path):
    """The first 8,192 tokens, or None if the file is shorter or is not text."""
    try:
        with path.open(encoding="utf-8") as file:
            text = file.read(8 * TOKENS)
    except (OSError, UnicodeDecodeError):
        return None
    ids = encode(text) if len(text) >= TOKENS and "\0" not in text else []
    return tuple(ids[:TOKENS]) if len(ids) >= TOKENS else None


@cache
def ordinary_files():
    """For each kind, a dictionary from the tokens to the path, so that copies count once."""
    paths, found = installed_paths(), {}
    for kind, endings in KINDS.items():
        wanted = FILES - sum(map(len, found.values())) if kind == "code" else FILES // 4
        found[kind] = {}
        for path in paths:
            if len(found[kind]) == wanted:
                break
            if (path.suffix or path.name) in endings and (ids := opening(path)):
                found[kind].setdefault(ids, path)
    return found
