"""From a file to what it holds, at a cost that its size bounds."""

import json
import os
import re
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from samplerkit.config.names import given_twice
from samplerkit.config.presets.phrase_files import parse_lines
from samplerkit.errors import SettingsError, shortened
from samplerkit.printable import printable

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

MAX_BYTES = 1_000_000
MAX_KEY_PARTS = 32
SHIPPED = {path.stem: path for path in sorted(Path(__file__).parent.glob("*.toml"))}

_KEY_PART = r"""\.[ \t]*(?:[\w-]+|"(?:[^"\\\n]|\\.)*"|'[^'\n]*')[ \t]*"""
_LONG_KEY = re.compile(f"(?:{_KEY_PART}){{{MAX_KEY_PARTS}}}")


class Files:
    """The files that one preset or policy is made of. Each is parsed once."""

    def __init__(self) -> None:
        # Each file's bytes, or why it could not be read.
        self._contents: dict[Path, bytes | str] = {}
        self._documents: dict[Path, Any] = {}

    def document(self, path: Path) -> Any:
        """What the file holds. The caller must not change it."""
        if path not in self._documents:
            if path.suffix.lower() not in _PARSERS:
                kinds, shipped = ", ".join(_PARSERS), ", ".join(SHIPPED)
                raise SettingsError(f"should be a {kinds} file, or one of the presets {shipped}")
            content = self._contents[path] = _content(path)
            if isinstance(content, str):
                raise SettingsError(content)
            if len(content) > MAX_BYTES:
                raise SettingsError("is larger than 1 MB")
            self._documents[path] = parse(_decoded(content), path.suffix.lower())
        return self._documents[path]

    def have_changed(self) -> bool:
        """By their bytes, since a link may be swapped for one to a file of equal size and time."""
        return any(_content(path) != content for path, content in self._contents.items())


def find_preset(name: str | os.PathLike[str], folder: Path = Path()) -> Path:
    """The shipped preset of that name, or else the file that it names from that folder."""
    return SHIPPED.get(os.fspath(name).lower()) or folder / name


def parse(text: str, suffix: str) -> Any:
    try:
        return _PARSERS[suffix](text)
    except SettingsError:
        raise
    except Exception as error:
        # Any type, since the YAML library lets those of its converters through.
        reason = printable(shortened(str(error), 500), keep="\n")
        raise SettingsError(f"is not valid {suffix[1:].upper()}: {reason}") from None


def _content(path: Path) -> bytes | str:
    try:
        with path.open("rb") as file:
            return file.read(MAX_BYTES + 1)
    except (OSError, ValueError) as error:
        return f"cannot be read: {getattr(error, 'strerror', error)}"


def _decoded(content: bytes) -> str:
    try:
        return content.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise SettingsError(f"is not UTF-8 text (byte {error.start}); save it as UTF-8") from None


def _parse_json(text: str) -> Any:
    try:
        return json.loads(text, object_pairs_hook=_without_duplicates)
    except json.JSONDecodeError as error:
        # The parser's own message gives only a position. A stray comma lies before it.
        near = text[max(error.pos - 12, 0) : error.pos + 12]
        where = f"near {near!r}" if text.strip() else "as the file is empty"
        raise ValueError(f"{error}, {where}") from None


def _without_duplicates(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    mapping = dict(pairs)
    if len(mapping) < len(pairs):
        for key, value in pairs:
            if value is not mapping[key] and value != mapping[key]:
                raise given_twice(key)
    return mapping


def _parse_toml(text: str) -> Any:
    # tomllib's time and memory grow with the square of a key's parts.
    if key := _LONG_KEY.search(text):
        line = text.count("\n", 0, key.start()) + 1
        raise SettingsError(f"has a key of more than {MAX_KEY_PARTS} parts on line {line}")
    return tomllib.loads(text)


def _parse_yaml(text: str) -> Any:
    # Most processes never read YAML, and the library takes a while to import.
    from samplerkit.config.presets.yaml_text import parse_yaml

    return parse_yaml(text)


_PARSERS: dict[str, Callable[[str], Any]] = {
    ".json": _parse_json,
    ".toml": _parse_toml,
    ".yaml": _parse_yaml,
    ".yml": _parse_yaml,
    ".txt": parse_lines,
}
