"""YAML 1.1, as PyYAML reads it for the programs that write presets, but with nothing lost."""

import re
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.constructor import DuplicateKeyError, SafeConstructor
from ruamel.yaml.error import MarkedYAMLError
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode, SequenceNode
from ruamel.yaml.resolver import VersionedResolver

from samplerkit.config.names import given_twice, normal
from samplerkit.errors import SettingsError

MOST_CHARACTERS = 1_000_000
MOST_DIGITS = 10_000

_TEXT, _NULL, _MERGE = (f"tag:yaml.org,2002:{kind}" for kind in ("str", "null", "merge"))
# ruamel.yaml alone takes y and n for switches, and 1e3, 1.5e3 or -_1 for numbers.
_TEXT_IN_PYYAML = re.compile(
    r"[yYnN] | [-+]?[\d_]+[eE][-+]?\d+ | [-+]?[\d_]+\.[\d_]*[eE]\d+ | [-+.]_.*", re.VERBOSE
)
# To YAML only a plain space indents, or follows a key's colon. A web page's no-break space is text.
_ODD_SPACE = re.compile(r"(?:^ *|:)[\xa0\u2000-\u200a\u202f\u205f\u3000]", re.MULTILINE)


def parse_yaml(text: str) -> Any:
    yaml = YAML(typ="safe", pure=True)
    yaml.Resolver, yaml.Constructor = _Resolver, _Constructor
    odd_spaces = {match.end() - 1 for match in _ODD_SPACE.finditer(text)}
    try:
        root = yaml.compose(text)
    except MarkedYAMLError as error:
        if not odd_spaces:
            raise
        # The parser's own complaint would not name that cause.
        line = text.count("\n", 0, min(odd_spaces))
        raise ValueError(f"{_odd_space(line)}. {error}") from None
    if root is None:
        return None
    _check_nodes(root, odd_spaces)
    return yaml.constructor.construct_object(root, deep=True)


class _Resolver(VersionedResolver):
    processing_version = (1, 1)

    def resolve(self, kind: Any, value: Any, implicit: Any) -> Any:
        if kind is ScalarNode and _TEXT_IN_PYYAML.fullmatch(value):
            return self.DEFAULT_SCALAR_TAG
        return super().resolve(kind, value, implicit)


class _Constructor(SafeConstructor):
    def construct_mapping(self, node: Any, deep: bool = False) -> Any:
        """Merge keys are taken out first: beside one, the library would not look for duplicates."""
        if not isinstance(node, MappingNode):
            return super().construct_mapping(node)
        merged: dict[Any, Any] = {}
        own = []
        for key, value in node.value:
            if key.tag == _MERGE:
                merged |= self._merged(value)
            else:
                own.append((_key_as_typed(key, value), _with_names_as_typed(key, value)))
        return merged | super().construct_mapping(MappingNode(node.tag, own, node.start_mark))

    def check_mapping_key(
        self, node: Any, key_node: Any, mapping: Any, key: Any, value: Any
    ) -> bool:
        if key in mapping and mapping[key] == value:
            return False  # Nothing is lost.
        try:
            return super().check_mapping_key(node, key_node, mapping, key, value)
        except DuplicateKeyError:
            raise _on_line(str(given_twice(key)), key_node) from None

    def _merged(self, node: Node) -> dict[Any, Any]:
        merged: dict[Any, Any] = {}
        for source in node.value if isinstance(node, SequenceNode) else [node]:
            if not isinstance(source, MappingNode):
                raise _on_line("<< should name a mapping,", source)
            merged = self.construct_object(source) | merged
        return merged


def _key_as_typed(key: Node, value: Node) -> Node:
    # In {name:} the library takes the colon for a part of the key, unlike PyYAML.
    if isinstance(key, ScalarNode) and key.style is None and value.value == "":
        return ScalarNode(_TEXT, key.value.removesuffix(":"), key.start_mark)
    return _as_typed(key)


def _as_typed(node: Node) -> Node:
    if isinstance(node, ScalarNode) and node.tag not in (_TEXT, _NULL, _MERGE):
        return ScalarNode(_TEXT, node.value, node.start_mark)
    return node


def _with_names_as_typed(key: Node, value: Node) -> Node:
    """A preset may be named 3.10, 007 or off, and these two keys' values refer to presets."""
    if not isinstance(key, ScalarNode):
        return value
    if normal(key.value) == "preset":
        return _as_typed(value)
    if normal(key.value) == "presets" and isinstance(value, MappingNode):
        entries = [(name, _as_typed(entry)) for name, entry in value.value]
        return MappingNode(value.tag, entries, value.start_mark)
    return value


def _check_nodes(root: Node, odd_spaces: set[int]) -> None:
    """Aliases of aliases let a few lines stand for more values than anything could walk."""
    sizes: dict[Node, int] = {}

    def size(node: Node) -> int:
        if node not in sizes:
            # What a node finds if it contains itself.
            sizes[node] = MOST_CHARACTERS + 1
            if isinstance(node, MappingNode):
                sizes[node] = 1 + sum(size(key) + size(value) for key, value in node.value)
            elif isinstance(node, SequenceNode):
                sizes[node] = 1 + sum(map(size, node.value))
            else:
                _check_scalar(node, odd_spaces)
                sizes[node] = len(node.value) or 1
        if sizes[node] > MOST_CHARACTERS:
            raise _on_line("would be larger than 1 MB with its aliases written out,", node)
        return sizes[node]

    size(root)


def _check_scalar(node: Node, odd_spaces: set[int]) -> None:
    if node.start_mark.index in odd_spaces:
        raise SettingsError(_odd_space(node.start_mark.line))
    # A number in base 60, such as 1:2:3, takes quadratic time to convert.
    if len(node.value) > MOST_DIGITS and str(node.tag).endswith((":int", ":float")):
        raise _on_line(f"has a number of more than {MOST_DIGITS:,} digits", node)


def _odd_space(line: int) -> str:
    return f"line {line + 1} has a no-break or other special space; use plain spaces"


def _on_line(reason: str, node: Node) -> SettingsError:
    return SettingsError(f"{reason} on line {node.start_mark.line + 1}")
