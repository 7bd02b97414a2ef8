"""Tables for terminals and notebooks. Whatever is in a cell is escaped as it is shown."""

import html
import math
import sys
import unicodedata
from collections.abc import Collection, Sequence
from itertools import zip_longest
from typing import NamedTuple

from ort_cffi.errors import printable

# These read well on both light and dark pages.
_BLUE, _RED, _HIGHLIGHT = "#4c8bc9", "#d9534f", "rgba(217,83,79,0.18)"
# The classes keep notebooks from reading a name such as "$x$" as mathematics.
_BOX = '<div class="tex2jax_ignore mathjax_ignore" style="max-height:30em;overflow:auto">'


class Bar(NamedTuple):
    """A share from 0 to 1, drawn up to `width` letters long."""

    share: float
    width: int
    is_red: bool = False

    @property
    def colour(self) -> str:
        return _RED if self.is_red else _BLUE


type Row = Sequence[str | Bar]


class Table(NamedTuple):
    """Rows under a title. A row of one cell spans the columns.

    Attributes:
        right: The positions of the columns that are aligned to the right.
        marked: The positions of the rows that a notebook highlights.
    """

    title: str
    rows: Sequence[Row]
    right: Collection[int] = ()
    marked: Collection[int] = ()


def as_text(*tables: Table) -> str:
    """Each title with its rows under it, in columns that the tables share."""
    texts = [[list(map(_cell_text, row)) for row in table.rows] for table in tables]
    columns = zip_longest(*(row for rows in texts for row in rows if len(row) > 1), fillvalue="")
    widths = [max(map(_width, column)) for column in columns]
    lines = []
    for table, rows in zip(tables, texts, strict=True):
        lines.append(table.title)
        for row in rows:
            for index, cell in enumerate(row if len(row) > 1 else ()):
                gap = " " * (widths[index] - _width(cell))
                row[index] = gap + cell if index in table.right else cell + gap
            lines.append("  ".join(["", *row]).rstrip())
    return "\n".join(lines)


def as_html(table: Table) -> str:
    """One table, which scrolls if it is long."""
    width = max(map(len, table.rows), default=1)
    rows = []
    for position, row in enumerate(table.rows):
        cells = []
        for index, cell in enumerate(row):
            layout = f'colspan="{width}" style="' if len(row) == 1 else 'style="white-space:nowrap;'
            side = "right" if index in table.right else "left"
            cells.append(f'<td {layout}text-align:{side}">{_cell_html(cell)}</td>')
        style = f' style="background:{_HIGHLIGHT}"' if position in table.marked else ""
        rows.append(f"<tr{style}>{''.join(cells)}</tr>")
    caption = f'<caption style="text-align:left"><b>{escaped(table.title)}</b></caption>'
    return f"{_BOX}<table>{caption}{''.join(rows)}</table></div>"


def escaped(text: str) -> str:
    """Text that stays text in HTML."""
    return html.escape(printable(text))


def can_print_blocks() -> bool:
    """Whether the terminal has the letters that bars are drawn with."""
    return (getattr(sys.stdout, "encoding", None) or "utf-8").lower().startswith("utf")


def _cell_text(cell: str | Bar) -> str:
    if isinstance(cell, str):
        return printable(cell)
    letters = "▏▎▍▌▋▊▉█" if can_print_blocks() else "#"
    full, part = divmod(math.ceil(cell.share * cell.width * len(letters)), len(letters))
    return letters[-1] * full + (letters[part - 1] if part else "")


def _cell_html(cell: str | Bar) -> str:
    if isinstance(cell, str):
        return escaped(cell)
    size = f"height:0.8em;width:{cell.share * cell.width:.2f}em"
    return f'<div style="{size};background:{cell.colour}"></div>'


def _width(text: str) -> int:
    """How many columns the text takes on a terminal."""
    if text.isascii():
        return len(text)
    letters = [letter for letter in text if not unicodedata.combining(letter)]
    return sum(2 if unicodedata.east_asian_width(each) in ("W", "F") else 1 for each in letters)
