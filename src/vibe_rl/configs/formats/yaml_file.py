"""YAML as plain data. PyYAML only finds the structure, so no tag can build an object."""

import re
from typing import Any

import yaml

from vibe_rl.configs.formats.slips import YAML_SLIPS, likely_cause
from vibe_rl.configs.layers import NUMBER, Table
from vibe_rl.errors import UsageError
from vibe_rl.run_dir.config_file import MAX_CONFIG_BYTES, MAX_CONFIG_DEPTH

MAX_VALUES = 100_000  # With every alias written out.

_TAG = "tag:yaml.org,2002:"
_TOO_DEEP = f"values are nested more than {MAX_CONFIG_DEPTH} levels deep."
# yaml.dump marks a tuple as Python's. Dates and a bare = stay text.
_KNOWN_TAGS = {
    yaml.MappingNode: ("map",),
    yaml.SequenceNode: ("seq", "python/tuple"),
    yaml.ScalarNode: ("str", "int", "float", "bool", "null", "timestamp", "value"),
}


class _Composer(yaml.CSafeLoader if yaml.__with_libyaml__ else yaml.SafeLoader):  # type: ignore[misc]
    """libyaml, which PyYAML's wheels include, is many times faster than its Python."""


# YAML 1.1 would read 1e-3 and None as text.
_Composer.add_implicit_resolver(f"{_TAG}float", re.compile(NUMBER.pattern + "$"), "-+.0123456789")
_Composer.add_implicit_resolver(f"{_TAG}null", re.compile("(?i)(none|null)$"), "nN")


def parse_yaml(text: str, name: str) -> Table:
    try:
        _check_depth(text)
        root = yaml.compose(text, _Composer)
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark or error.context_mark
        words = ", ".join(filter(None, (error.context, error.problem))).rstrip(".")
        line, cause = mark.line + 1 if mark else 1, likely_cause(text, YAML_SLIPS)
        raise UsageError(f"{name}:{line}: {words:.200}.{cause}") from None
    except (yaml.YAMLError, ValueError, OverflowError) as error:
        raise UsageError(f"{name}: invalid YAML: {str(error).splitlines()[0]:.200}.") from None
    table = None if root is None else _Builder(name).build(root, 0)
    if not isinstance(table, Table | None):
        raise UsageError(f"{name}:1: a config holds lines of the form key: value.")
    return table or Table(name)


def _check_depth(text: str) -> None:
    """Before composing, which recurses in C and so would crash where Python raises."""
    depth = 0
    event: Any
    for event in yaml.parse(text, _Composer):
        depth += isinstance(event, yaml.CollectionStartEvent)
        depth -= isinstance(event, yaml.CollectionEndEvent)
        if depth > MAX_CONFIG_DEPTH + 1:
            raise yaml.MarkedYAMLError(problem=_TOO_DEEP, problem_mark=event.start_mark)


class _Builder:
    def __init__(self, name: str) -> None:
        self._name, self._count, self._characters = name, 0, 0

    def build(self, node: yaml.Node, depth: int) -> Any:
        self._count += 1
        if self._count > MAX_VALUES:
            raise self._refusal(node, f"with its aliases, it has more than {MAX_VALUES:,} values.")
        if depth > MAX_CONFIG_DEPTH:  # Only by aliases, which may even hold themselves.
            raise self._refusal(node, _TOO_DEEP)
        tag = node.tag.removeprefix(_TAG)
        if tag not in _KNOWN_TAGS[type(node)]:
            raise self._refusal(node, f"the tag {tag!r:.60} is not supported. Write a plain value.")
        if isinstance(node, yaml.MappingNode):
            return self._table(node, depth + 1)
        if isinstance(node, yaml.SequenceNode):
            return [self.build(item, depth + 1) for item in node.value]
        return _scalar(tag, self._text(node))

    def _text(self, node: yaml.Node) -> str:
        self._characters += len(node.value)
        if self._characters > MAX_CONFIG_BYTES:
            raise self._refusal(
                node, f"with its aliases, it has more than {MAX_CONFIG_BYTES:,} characters."
            )
        return str(node.value)

    def _table(self, node: yaml.MappingNode, depth: int) -> Table:
        table, inherited = Table(self._name), []
        for key, value in node.value:
            if not isinstance(key, yaml.ScalarNode):
                raise self._refusal(key, "a key must be a name, not a list or a mapping.")
            built = self.build(value, depth)
            if key.tag != f"{_TAG}merge":
                table.put(self._text(key), built, self._place(key))
                continue
            inherited += (parents := built if isinstance(built, list) else [built])
            if not all(isinstance(parent, Table) for parent in parents):
                raise self._refusal(key, "<< takes the alias of a mapping, as in <<: *defaults.")
        for parent in inherited:
            for name in parent:
                if name not in table:
                    table.put(name, parent[name], parent.places[name])
        return table

    def _place(self, node: yaml.Node) -> str:
        return f"{self._name}:{node.start_mark.line + 1}"

    def _refusal(self, node: yaml.Node, problem: str) -> UsageError:
        return UsageError(f"{self._place(node)}: {problem}")


def _scalar(tag: str, text: str) -> Any:
    """Numbers are decimal, so 010 is ten. What is no number stays text, for its field to judge."""
    if tag == "null":
        return None
    if tag == "bool":
        return yaml.SafeLoader.bool_values.get(text.lower(), text)
    if tag not in ("int", "float") or len(text) > 100:
        return text
    try:
        if tag == "int":
            return int(text, 16 if "x" in text else 10)
        return float(re.sub(r"(?i)\.(?=inf|nan)", "", text))
    except ValueError:
        return text
