"""Every form that a table may come in, as named columns."""

from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from operator import itemgetter
from typing import Any

import numpy as np

from ort_cffi.errors import InputError
from ort_cffi.values.frames import Names, as_native, columns_of, is_frame, quoted
from ort_cffi.values.sparse import is_sparse

type Record = Mapping[Hashable, object]
TOKEN_IDS = "input_ids"
_FEW_ROWS, _FEW_COLUMNS = 32, 100


class Table:
    """Values by name. They may be columns, or the fields of one record.

    Attributes:
        source: What holds them.
        names: The columns' names, in order.
        has_rows: Whether every value is sure to be a column.
        has_order: Whether the order of the names can be trusted, as that of a dict's keys cannot.
        stored_index: The columns in which Arrow keeps the index of a pandas frame.
    """

    has_rows = False
    stored_index: Names = ()

    def __init__(self, source: Any, names: Names, has_order: bool = False) -> None:
        self.source, self.names, self.has_order = source, names, has_order

    def read(self, names: Iterable[Hashable]) -> Record:
        return {name: self.source[name] for name in names}


class Frame(Table):
    """Libraries agree on how a column is picked, and a wrapper would take longer than that does."""

    has_rows = has_order = True

    def __init__(self, frame: Any) -> None:
        self.source = frame
        self._is_arrow = hasattr(type(frame), "itercolumns")
        self._is_pandas = hasattr(type(frame), "iloc")
        self.names, self.stored_index = columns_of(frame)

    def read(self, names: Iterable[Hashable]) -> Record:
        try:
            return super().read(names)
        except KeyError as error:  # Arrow cannot pick a column whose name another has too.
            raise InputError(f"Cannot read a column: {error}.") from error

    def is_short(self) -> bool:
        """Whether `records` is quicker than `read`. pandas takes long to pick each column."""
        is_narrow_pandas = self._is_pandas and len(self.names) <= _FEW_COLUMNS
        return 0 < len(self.source) <= (_FEW_ROWS if is_narrow_pandas else 1)

    def records(self, names: Collection[Hashable]) -> list[Record] | None:
        """A short frame's rows, with these fields at least, as Python's own values."""
        frame = self.source
        try:
            if self._is_pandas:
                rows = frame.to_numpy(dtype=object).tolist()
                return [dict(zip(self.names, row, strict=True)) for row in rows]
            if self._is_arrow:
                columns = zip(self.names, frame.columns, strict=True)
                return [{name: column[0].as_py() for name, column in columns if name in names}]
            return [{name: frame.get_column(name).item() for name in names}]
        except Exception:  # Each library has its own error for a value that Python cannot hold.
            return None


class _LazyFrame(Table):
    """Only the columns that the model takes are computed, and all at once."""

    has_rows = True

    def read(self, names: Iterable[Hashable]) -> Record:
        if hasattr(type(self.source), "compute"):  # It is Dask's.
            return Frame(self.source[list(names)].compute()).read(names)
        return Frame(self.source.select(list(names)).collect().to_native()).read(names)


class Records(Table):
    """A list of records. Those that lack one of the `nullable` keys have a null there."""

    has_rows = True
    nullable: Collection[Hashable] = ()

    def __init__(self, records: Sequence[Record]) -> None:
        super().__init__(records, tuple(records[0]))
        # Where the records are of one size, other keys matter seldom, and finding them is slow.
        if len(set(map(len, records))) > 1:
            self.find_every_key()

    def find_every_key(self) -> None:
        others = set[Hashable]().union(*self.source).difference(self.names)
        self.names += tuple(sorted(others, key=repr))

    def read(self, names: Iterable[Hashable]) -> Record:
        return {name: self._column(name) for name in names}

    def _column(self, name: Hashable) -> list[object]:
        if name in self.nullable:
            return [record.get(name) for record in self.source]
        try:
            return list(map(itemgetter(name), self.source))
        except KeyError:
            row = next(row for row, record in enumerate(self.source) if name not in record)
            raise InputError(
                f"Row {row} lacks the key {name!r}; it has {quoted(self.source[row])}. "
                "Supply it, or say what stands for it with missing=."
            ) from None


def as_table(data: Any) -> Table | None:
    """None for anything that has no names in it, such as an array or an empty list."""
    if is_frame(data):
        return from_frame(data)
    if is_sparse(data):  # One kind is a dict.
        return None
    if isinstance(data, np.ndarray | np.void):
        return Table(data, data.dtype.names, has_order=True) if data.dtype.names else None
    if (record := _as_mapping(data)) is not None:
        return Table(record, tuple(record))
    if not isinstance(data, Sequence) or not data or _as_mapping(data[0]) is None:
        return None
    if set(map(type, data)) == {dict}:
        return Records(data)
    records = []
    for row, item in enumerate(data):
        if (record := _as_mapping(item)) is None:
            raise InputError(f"Row {row} is not a record, but {item!r:.40}.")
        records.append(record)
    return Records(records)


def from_frame(frame: Any) -> Table:
    frame = as_native(frame)
    kind = type(frame)
    if hasattr(kind, "compute"):
        return _LazyFrame(frame, tuple(frame.columns), has_order=True)
    if hasattr(kind, "__array__"):
        return Frame(frame)
    import narwhals

    wrapped = narwhals.from_native(frame, pass_through=True)
    if isinstance(wrapped, narwhals.LazyFrame):
        return _LazyFrame(wrapped, tuple(wrapped.collect_schema()), has_order=True)
    return Frame(frame)


def _as_mapping(data: Any) -> Record | None:
    if type(data) is dict:  # A subclass may make up the keys that it lacks.
        return data
    if hasattr(data, "keys"):
        mapping = dict(data)
        if len(mapping) < len(data.keys()):
            raise InputError(f"Got a {type(data).__name__} in which a name occurs twice.")
        return mapping
    if hasattr(data, "_asdict"):
        return dict(data._asdict())
    if hasattr(data, "type_ids"):  # It is an `Encoding` of the tokenizers package.
        return {
            TOKEN_IDS: data.ids,
            "attention_mask": data.attention_mask,
            "token_type_ids": data.type_ids,
        }
    return None
