"""A model's description as rows, and those as text or HTML. Its own text is always escaped."""

import html
import unicodedata
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple, Protocol

from ort_cffi.errors import listing, printable
from ort_cffi.types.dtypes import dtype_name
from ort_cffi.types.value_types import TensorType, ValueInfo

if TYPE_CHECKING:
    from ort_cffi.types.metadata import Metadata

_LONGEST_VALUE = 80
_NO_VERSION = 2**63 - 1


class Described(Protocol):
    @property
    def inputs(self) -> tuple[ValueInfo, ...]: ...
    @property
    def outputs(self) -> tuple[ValueInfo, ...]: ...
    @property
    def overridable_initializers(self) -> tuple[ValueInfo, ...]: ...
    @property
    def metadata(self) -> "Metadata": ...


class Table(NamedTuple):
    title: str
    rows: Sequence[Sequence[str]]


def signature(model: Described) -> str:
    sides = (listing([info.name for info in side], 6) for side in (model.inputs, model.outputs))
    return " -> ".join(f"({side})" for side in sides)


def tables(model: Described) -> list[Table]:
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


def as_text(table: Table) -> str:
    rows = [[printable(cell) for cell in row] for row in table.rows]
    widths = [max(map(_width, column)) for column in zip(*rows, strict=True)]
    lines = (
        "  ".join(
            cell + " " * (width - _width(cell)) for cell, width in zip(row, widths, strict=True)
        )
        for row in rows
    )
    return "\n".join([table.title, *(f"  {line}".rstrip() for line in lines)])


def as_html(model: Described) -> str:
    def row_html(row: Sequence[str]) -> str:
        cells = (f'<td style="text-align:left">{html.escape(printable(cell))}</td>' for cell in row)
        return f"<tr>{''.join(cells)}</tr>"

    # The classes keep notebooks from reading a name such as "$x$" as mathematics.
    return "".join(
        f'<table class="tex2jax_ignore mathjax_ignore">'
        f'<caption style="text-align:left"><b>{title}</b></caption>'
        f"{''.join(map(row_html, rows))}</table>"
        for title, rows in tables(model)
    )


def _value_row(info: ValueInfo) -> list[str]:
    if type(info.type) is TensorType:
        return [info.name, dtype_name(info.dtype), info.type.shape_text()]
    return [info.name, str(info.type), ""]


def _metadata_rows(model: Described) -> list[list[str]]:
    metadata = model.metadata
    opsets: Mapping[str, int] = getattr(model, "opsets", {})
    standard = {
        "producer": metadata.producer,
        "graph name": metadata.graph_name,
        "domain": metadata.domain,
        "description": metadata.description,
        "graph description": metadata.graph_description,
        "version": "" if metadata.version in (0, _NO_VERSION) else str(metadata.version),
        "opsets": ", ".join(f"{domain} {version}" for domain, version in opsets.items()),
        "providers": ", ".join(getattr(model, "providers", ())),
    }
    pairs = [*(pair for pair in standard.items() if pair[1]), *metadata.custom.items()]
    return [[_shorten(key), _shorten(value)] for key, value in pairs]


def _shorten(text: str) -> str:
    if len(text) <= _LONGEST_VALUE:
        return text
    return f"{text[: _LONGEST_VALUE - 25]}... ({len(text):,} characters)"


def _width(text: str) -> int:
    """Columns on a terminal."""
    return sum(
        0 if unicodedata.combining(letter) else 1 + (unicodedata.east_asian_width(letter) in "WF")
        for letter in text
    )
