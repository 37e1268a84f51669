"""YAML within limits, since a few lines of aliases can stand for a billion values."""

from dataclasses import dataclass
from typing import Any

import yaml

from bdecf.errors import InputError

MOST_BYTES = 1 << 20
MOST_DEPTH = 20
MOST_VALUES = 50_000
LONGEST_VALUE = 1000


@dataclass
class _Extent:
    """Of a node, with its aliases expanded."""

    anchor: str | None = None
    values: int = 1
    depth: int = 0


def parse_yaml(text: str | bytes, name: str) -> Any:
    """`name` begins each message."""
    if len(text) > MOST_BYTES:
        raise InputError(f"{name} is larger than {MOST_BYTES >> 20} MiB, the limit for settings.")
    try:
        if not (excess := _excess(text)):
            return yaml.safe_load(text)
    # PyYAML lets the others through from a bad date, or a value that does not suit its tag.
    except (yaml.YAMLError, ValueError, LookupError, AttributeError, ArithmeticError) as error:
        raise InputError(f"{name} is not valid YAML: {error}") from None
    raise InputError(f"{name} {excess}.")


def _excess(text: str | bytes) -> str | None:
    """The first limit that is passed. It reads the parser's events, so nothing is built."""
    unclosed: list[_Extent] = []
    anchored: dict[str | None, _Extent] = {}
    total = 0
    for event in yaml.parse(text, yaml.SafeLoader):
        if isinstance(event, yaml.CollectionEndEvent):
            node = unclosed.pop()
        elif isinstance(event, yaml.AliasEvent):
            if any(outer.anchor == event.anchor for outer in unclosed):
                return f"has an alias, *{event.anchor}, within its own anchor"
            node = anchored.get(event.anchor, _Extent())
            total += node.values
        elif isinstance(event, yaml.NodeEvent):
            node = _Extent(event.anchor, depth=int(isinstance(event, yaml.CollectionStartEvent)))
            total += 1
        else:
            continue
        if isinstance(event, yaml.ScalarEvent) and len(event.value) > LONGEST_VALUE:
            return f"has a value of more than {LONGEST_VALUE:,} characters"
        if len(unclosed) + node.depth > MOST_DEPTH:
            return f"is nested more than {MOST_DEPTH} deep"
        if total > MOST_VALUES:
            return f"holds more than {MOST_VALUES:,} values, counting what its aliases stand for"
        if isinstance(event, yaml.CollectionStartEvent):
            unclosed.append(node)
            continue
        anchored[node.anchor] = node
        if unclosed:
            unclosed[-1].values += node.values
            unclosed[-1].depth = max(unclosed[-1].depth, node.depth + 1)
    return None
