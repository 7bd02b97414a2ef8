"""A model's description as tables. Only a repr or `ort-inspect` imports this."""

import re
from collections.abc import Hashable, Iterable, Mapping, Sequence
from itertools import batched
from typing import Any, Protocol

from ort_cffi.errors import listing
from ort_cffi.types import text_tables
from ort_cffi.types.dtypes import dtype_name
from ort_cffi.types.text_tables import Table
from ort_cffi.types.value_types import TensorType, ValueInfo

_LONGEST_VALUE = 80
# A longer value keeps this much, which leaves room for a note of its length.
_SHORTENED_VALUE = 55
_MOST_NAMES = 6
_MOST_UNFOLDED_NAMES = 8
_OPERATORS_IN_A_ROW = 5
_NO_VERSION = 2**63 - 1
_NUMBERED = re.compile(r"([^0-9]*)(0|[1-9][0-9]{0,8})(?![0-9])(.*)", re.DOTALL)


class Described(Protocol):
    """A `Session` or a `ModelInfo`."""

    @property
    def inputs(self) -> tuple[ValueInfo, ...]: ...
    @property
    def outputs(self) -> tuple[ValueInfo, ...]: ...
    @property
    def overridable_initializers(self) -> tuple[ValueInfo, ...]: ...
    @property
    def metadata(self) -> Any: ...  # `Metadata`, whose own module imports this one.


def signature(model: Described) -> str:
    """The names of a model's inputs and outputs, on one line."""
    inputs = listing([info.name for info in model.inputs], _MOST_NAMES)
    outputs = listing([info.name for info in model.outputs], _MOST_NAMES)
    return f"({inputs}) -> ({outputs})"


def tables(model: Described) -> list[Table]:
    """The tables that describe a model, less those that would be empty."""
    every = [
        Table("Inputs", _value_rows(model.inputs)),
        Table("Outputs", _value_rows(model.outputs)),
        Table("Overridable initializers", _value_rows(model.overridable_initializers)),
        Table("Metadata", _metadata_rows(model)),
    ]
    return [table for table in every if table.rows]


def contents_table(parameters: int, weight_bytes: int, operators: Mapping[str, int]) -> Table:
    """How large a model is, and how often it has each operator."""
    rows = [
        ["parameters", f"{parameters:,}"],
        ["weights", _size_text(weight_bytes)],
        ["nodes", f"{sum(operators.values()):,}"],
    ]
    counts = [f"{count:,} {operator}" for operator, count in operators.items()]
    for index, some in enumerate(batched(counts, _OPERATORS_IN_A_ROW, strict=False)):
        rows.append(["" if index else "operators", ", ".join(some)])
    return Table("Contents", rows)


def as_html(model: Described) -> str:
    """A model's tables, for a notebook."""
    return "".join(map(text_tables.as_html, tables(model)))


def folded(kinds: Mapping[str, Hashable]) -> list[tuple[str, list[str]]]:
    """Labels for names, each with those that it stands for.

    In a long list, names of one kind that count up share a label, such as "present.{0..29}.key".
    """
    groups: list[tuple[str, list[str]]] = []
    # For each series, under the number that would continue it: its place, and its first number.
    expected: dict[Hashable, tuple[int, str]] = {}
    for name, kind in kinds.items():
        match = _NUMBERED.fullmatch(name)
        if match is None or len(kinds) <= _MOST_UNFOLDED_NAMES:
            groups.append((name, [name]))
            continue
        before, number, after = match.groups()
        place, first = expected.pop((before, int(number), after, kind), (len(groups), number))
        expected[before, int(number) + 1, after, kind] = place, first
        if first == number:
            groups.append((name, [name]))
        else:
            groups[place][1].append(name)
            groups[place] = f"{before}{{{first}..{number}}}{after}", groups[place][1]
    return groups


def _value_rows(values: Iterable[ValueInfo]) -> list[list[str]]:
    cells = {info.name: _type_cells(info) for info in values}
    return [[label, *cells[names[0]]] for label, names in folded(cells)]


def _type_cells(info: ValueInfo) -> tuple[str, str]:
    if type(info.type) is TensorType:
        return dtype_name(info.dtype), info.type.shape_text()
    return str(info.type), ""


def _metadata_rows(model: Described) -> list[list[str]]:
    metadata = model.metadata
    # Only an inspected model has opsets, and only a session has providers.
    opsets: Mapping[str, int] = getattr(model, "opsets", {})
    providers: Sequence[str] = getattr(model, "providers", ())
    standard = {
        "producer": metadata.producer,
        "graph name": metadata.graph_name,
        "domain": metadata.domain,
        "description": metadata.description,
        "graph description": metadata.graph_description,
        "version": "" if metadata.version in (0, _NO_VERSION) else str(metadata.version),
        "opsets": ", ".join(f"{domain} {version}" for domain, version in opsets.items()),
        "providers": ", ".join(providers),
    }
    pairs = [(key, value) for key, value in standard.items() if value]
    pairs += metadata.custom.items()
    return [[_shorten(key), _shorten(value)] for key, value in pairs]


def _size_text(size: int) -> str:
    for unit, factor in ("GB", 10**9), ("MB", 10**6), ("kB", 10**3):
        if size >= factor:
            return f"{size / factor:,.1f} {unit}"
    return f"{size} bytes"


def _shorten(text: str) -> str:
    if len(text) <= _LONGEST_VALUE:
        return text
    return f"{text[:_SHORTENED_VALUE]}... ({len(text):,} characters)"
