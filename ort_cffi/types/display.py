"""A model's description as rows, and those as text or HTML. Its own text is always escaped."""

import html
import unicodedata
from collections.abc import Mapping, Sequence
from typing import NamedTuple, Protocol

from ort_cffi.errors import listing, printable
from ort_cffi.types.dtypes import dtype_name
from ort_cffi.types.value_types import TensorType, ValueInfo

_LONGEST_VALUE = 80
# A longer value keeps this much, which leaves room for a note of its length.
_SHORTENED_VALUE = 55
_MOST_NAMES = 6
_OPERATORS_IN_A_ROW = 5
_NO_VERSION = 2**63 - 1


class _Metadata(Protocol):
    """What is shown of `Metadata`, whose own module imports this one."""

    @property
    def producer(self) -> str: ...
    @property
    def graph_name(self) -> str: ...
    @property
    def domain(self) -> str: ...
    @property
    def description(self) -> str: ...
    @property
    def graph_description(self) -> str: ...
    @property
    def version(self) -> int: ...
    @property
    def custom(self) -> Mapping[str, str]: ...


class Described(Protocol):
    """A `Session` or a `ModelInfo`."""

    @property
    def inputs(self) -> tuple[ValueInfo, ...]: ...
    @property
    def outputs(self) -> tuple[ValueInfo, ...]: ...
    @property
    def overridable_initializers(self) -> tuple[ValueInfo, ...]: ...
    @property
    def metadata(self) -> _Metadata: ...


class Table(NamedTuple):
    """Rows of text under a title. The cells are escaped only when they are shown."""

    title: str
    rows: Sequence[Sequence[str]]


def signature(model: Described) -> str:
    """The names of a model's inputs and outputs, on one line."""
    inputs = listing([info.name for info in model.inputs], _MOST_NAMES)
    outputs = listing([info.name for info in model.outputs], _MOST_NAMES)
    return f"({inputs}) -> ({outputs})"


def tables(model: Described) -> list[Table]:
    """The tables that describe a model, less those that would be empty."""
    every = [
        Table("Inputs", [_value_row(info) for info in model.inputs]),
        Table("Outputs", [_value_row(info) for info in model.outputs]),
        Table(
            "Overridable initializers",
            [_value_row(info) for info in model.overridable_initializers],
        ),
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
    for start in range(0, len(counts), _OPERATORS_IN_A_ROW):
        label = "" if start else "operators"
        rows.append([label, ", ".join(counts[start : start + _OPERATORS_IN_A_ROW])])
    return Table("Contents", rows)


def as_text(table: Table) -> str:
    """The title, and under it the rows in aligned columns."""
    rows = [[printable(cell) for cell in row] for row in table.rows]
    widths = [max(map(_width, column)) for column in zip(*rows, strict=True)]
    lines = [table.title]
    for row in rows:
        cells = "  ".join(map(_padded, row, widths))
        lines.append(f"  {cells}".rstrip())
    return "\n".join(lines)


def as_html(model: Described) -> str:
    """A model's tables, for a notebook."""
    return "".join(map(table_html, tables(model)))


def table_html(table: Table) -> str:
    """One table, for a notebook."""
    # The classes keep notebooks from reading a name such as "$x$" as mathematics.
    return (
        '<table class="tex2jax_ignore mathjax_ignore">'
        f'<caption style="text-align:left"><b>{html.escape(table.title)}</b></caption>'
        f"{''.join(map(_row_html, table.rows))}</table>"
    )


def _row_html(row: Sequence[str]) -> str:
    cells = (f'<td style="text-align:left">{html.escape(printable(cell))}</td>' for cell in row)
    return f"<tr>{''.join(cells)}</tr>"


def _value_row(info: ValueInfo) -> list[str]:
    if type(info.type) is TensorType:
        return [info.name, dtype_name(info.dtype), info.type.shape_text()]
    return [info.name, str(info.type), ""]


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


def _padded(text: str, width: int) -> str:
    return text + " " * (width - _width(text))


def _width(text: str) -> int:
    """How many columns the text takes on a terminal."""
    return len(text) if text.isascii() else sum(map(_letter_width, text))


def _letter_width(letter: str) -> int:
    if unicodedata.combining(letter):
        return 0
    is_wide = unicodedata.east_asian_width(letter) in ("W", "F")
    return 2 if is_wide else 1
