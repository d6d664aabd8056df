"""From a file to the mapping that it holds, at a cost that its size bounds."""

import json
import os
import re
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import yaml

from samplerkit.errors import SettingsError, shortened
from samplerkit.printable import printable

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

MAX_BYTES = 1_000_000
MAX_KEY_PARTS = 32
MAX_DIGITS = 10_000
SHIPPED = {path.stem: path for path in sorted(Path(__file__).parent.glob("*.toml"))}

_KEY_PART = r"""\.[ \t]*(?:[\w-]+|"(?:[^"\\\n]|\\.)*"|'[^'\n]*')[ \t]*"""
_LONG_KEY = re.compile(f"(?:{_KEY_PART}){{{MAX_KEY_PARTS}}}")


def read_file(name: str | os.PathLike[str]) -> tuple[Path, dict[str, Any]]:
    """The mapping that a file or a shipped preset holds."""
    path = SHIPPED.get(os.fspath(name).lower(), Path(name))
    try:
        return path, _mapping(path)
    except SettingsError as error:
        raise SettingsError(f"{path}: {error}") from None


def find_preset(name: str, folder: Path) -> Path | None:
    """The shipped preset of that name, or else the file that it names from that folder."""
    if name.lower() in SHIPPED:
        return SHIPPED[name.lower()]
    path = folder / name
    return path if path.suffix.lower() in _PARSERS and os.path.isfile(path) else None


def _mapping(path: Path) -> dict[str, Any]:
    parse = _PARSERS.get(path.suffix.lower())
    if parse is None:
        raise SettingsError(
            f"should be a {', '.join(_PARSERS)} file, or one of the presets {', '.join(SHIPPED)}"
        )
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
    except (OSError, ValueError) as error:
        raise SettingsError(f"cannot be read: {getattr(error, 'strerror', error)}") from None
    if len(content) > MAX_BYTES:
        raise SettingsError("is larger than 1 MB")
    try:
        fields = parse(content.decode("utf-8-sig"))
    except SettingsError:
        raise
    except UnicodeDecodeError as error:
        raise SettingsError(f"is not UTF-8 text (byte {error.start}); save it as UTF-8") from None
    except Exception as error:
        # Any type, since PyYAML lets those of its converters through.
        reason = printable(shortened(str(error), 500), keep="\n")
        raise SettingsError(f"is not valid {path.suffix[1:].upper()}: {reason}") from None
    if not isinstance(fields, dict):
        raise SettingsError("should hold a mapping of setting names to values")
    return fields


def _parse_json(text: str) -> Any:
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        # The parser's own message gives only a position. A stray comma lies before it.
        near = text[max(error.pos - 12, 0) : error.pos + 12]
        where = f"near {near!r}" if text.strip() else "as the file is empty"
        raise ValueError(f"{error}, {where}") from None


def _parse_toml(text: str) -> Any:
    # tomllib's time and memory grow with the square of a key's parts.
    if key := _LONG_KEY.search(text):
        line = text.count("\n", 0, key.start()) + 1
        raise SettingsError(f"has a key of more than {MAX_KEY_PARTS} parts on line {line}")
    return tomllib.loads(text)


class _BoundedLoader(yaml.SafeLoader):
    def construct_document(self, node: yaml.Node) -> Any:
        _check_expansion(node)
        return super().construct_document(node)


def _check_expansion(root: yaml.Node) -> None:
    """Aliases of aliases let a few lines stand for more values than anything could walk."""
    sizes: dict[yaml.Node, int] = {}

    def size(node: yaml.Node) -> int:
        if node not in sizes:
            # What a node finds if it contains itself.
            sizes[node] = MAX_BYTES + 1
            if isinstance(node, yaml.MappingNode):
                sizes[node] = 1 + sum(size(key) + size(value) for key, value in node.value)
            elif isinstance(node, yaml.SequenceNode):
                sizes[node] = 1 + sum(map(size, node.value))
            else:
                sizes[node] = len(node.value) or 1
                # A number in base 60, such as 1:2:3, takes quadratic time to convert.
                if sizes[node] > MAX_DIGITS and node.tag.endswith((":int", ":float")):
                    refuse(node, f"has a number of more than {MAX_DIGITS:,} digits")
        if sizes[node] > MAX_BYTES:
            refuse(node, "would be larger than 1 MB with its aliases written out,")
        return sizes[node]

    def refuse(node: yaml.Node, reason: str) -> None:
        raise SettingsError(f"{reason} on line {node.start_mark.line + 1}")

    size(root)


_PARSERS: dict[str, Callable[[str], Any]] = {
    ".json": _parse_json,
    ".toml": _parse_toml,
    ".yaml": lambda text: yaml.load(text, _BoundedLoader),
    ".yml": lambda text: yaml.load(text, _BoundedLoader),
}
