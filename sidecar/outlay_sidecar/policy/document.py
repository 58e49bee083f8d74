"""Reads YAML into a tree whose nodes know their line numbers.

Scalars stay text. YAML 1.1 would read `010` as 8, `1:30` as 90 and `no` as false, so the type of
a value comes from the schema, and never from how it is written.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import yaml

MAX_POLICY_BYTES = 1 << 20
MAX_NESTING = 16
MAX_VALUES = 100_000


class PolicyError(Exception):
    """Something wrong at one line of a policy."""

    def __init__(self, line: int, cause: str) -> None:
        super().__init__(cause)
        self.line = line


@dataclass(frozen=True, slots=True)
class Node:
    value: "str | list[Node] | dict[str, Node]"
    line: int  # the line of its key, if it has a key
    quoted: bool = False
    size: int = 1  # how many values it holds, with aliases expanded

    def __getitem__(self, step: str | int) -> "Node":
        """The child at a key or index. If there is none, this node, whose line is the nearest."""
        if isinstance(self.value, dict):
            return self.value.get(str(step), self)
        if isinstance(self.value, list) and isinstance(step, int):
            return self.value[step]
        return self


def read_document(source: str | bytes) -> Node | None:
    """The file's one document, or None if it holds nothing."""
    if len(source) > MAX_POLICY_BYTES:
        raise PolicyError(1, f"a policy may have at most {MAX_POLICY_BYTES:,} bytes")
    try:
        roots = list(_TreeBuilder(source).documents())
    except yaml.MarkedYAMLError as error:
        raise _syntax_error(error) from None
    except yaml.reader.ReaderError as error:
        before = (source.encode() if isinstance(source, str) else source)[: error.position]
        cause = f"this is not UTF-8 text ({error.reason}); save the file as UTF-8"
        raise PolicyError(before.count(b"\n") + 1, cause) from None
    if len(roots) > 1:
        raise PolicyError(roots[1].line, "a second document starts here; remove the `---` above it")
    return roots[0] if roots else None


def _syntax_error(error: yaml.MarkedYAMLError) -> PolicyError:
    cause = f"this is not valid YAML: {error.problem}"
    if error.context and error.context_mark:
        cause += f" ({error.context} at line {error.context_mark.line + 1})"
    if "alias" in cause:
        cause += '; put a glob that starts with * in quotes, like "*_search"'
    elif "cannot start any token" in cause:
        cause += "; indent with spaces, and put a value that starts with @, % or ` in quotes"
    return PolicyError(error.problem_mark.line + 1 if error.problem_mark else 1, cause)


def _line(event: yaml.Event) -> int:
    return event.start_mark.line + 1 if event.start_mark else 1


class _TreeBuilder:
    """Builds nodes from the parser's events, so that a huge document is refused early."""

    def __init__(self, source: str | bytes) -> None:
        self._events: Iterator[yaml.Event] = yaml.parse(source, yaml.CBaseLoader)
        self._anchors: dict[str, Node] = {}
        self._values = 0

    def documents(self) -> Iterator[Node]:
        for event in self._events:
            if isinstance(event, yaml.NodeEvent):
                root = self._node(event, depth=0)
                if root.value != "":
                    yield root

    def _node(self, event: yaml.NodeEvent, depth: int) -> Node:
        line = _line(event)
        if isinstance(event, yaml.AliasEvent):
            return self._alias(str(event.anchor), line)
        if depth > MAX_NESTING:
            raise PolicyError(line, f"values may be nested at most {MAX_NESTING} deep")
        if tag := getattr(event, "tag", None):
            raise PolicyError(
                line, f"tags such as {tag!r} are not supported; put the text in quotes"
            )
        before = self._values
        self._count(1, line)
        if isinstance(event, yaml.ScalarEvent):
            node = _scalar(event)
        else:
            children = list(self._children(depth + 1))
            value = _mapping(children) if isinstance(event, yaml.MappingStartEvent) else children
            node = Node(value, line, size=self._values - before)
        if event.anchor:
            self._anchors[event.anchor] = node
        return node

    def _children(self, depth: int) -> Iterator[Node]:
        while isinstance(event := next(self._events), yaml.NodeEvent):
            yield self._node(event, depth)

    def _alias(self, name: str, line: int) -> Node:
        if name not in self._anchors:
            raise PolicyError(line, f'*{name} names no anchor; if it is a glob, write "*{name}"')
        self._count(self._anchors[name].size, line)
        return replace(self._anchors[name], line=line)

    def _count(self, values: int, line: int) -> None:
        self._values += values
        if self._values > MAX_VALUES:
            raise PolicyError(
                line, f"a policy may have at most {MAX_VALUES:,} values, aliases included"
            )


def _scalar(event: yaml.ScalarEvent) -> Node:
    line = _line(event)
    if not event.style and event.end_mark and event.end_mark.line + 1 > line:
        cause = f"{event.value[:60]!r} runs over more than one line; check for a missing : or -"
        raise PolicyError(line, cause)
    return Node(event.value, line, quoted=bool(event.style))


def _mapping(children: list[Node]) -> dict[str, Node]:
    entries: dict[str, Node] = {}
    for key, value in zip(children[::2], children[1::2], strict=True):
        if not isinstance(key.value, str):
            raise PolicyError(key.line, "a key must be text; is there a template left to fill in?")
        if first := entries.get(key.value):
            raise PolicyError(
                key.line, f"{key.value!r} is repeated; it is first at line {first.line}"
            )
        entries[key.value] = Node(value.value, key.line, value.quoted, value.size)
    if merge := entries.pop("<<", None):
        for base in merge.value if isinstance(merge.value, list) else [merge]:
            if not isinstance(base.value, dict):
                raise PolicyError(merge.line, "<< takes a mapping, or a list of mappings")
            entries = base.value | entries
    return entries
