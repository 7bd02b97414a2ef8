"""Every form that a table may come in, as named columns."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from ort_cffi.errors import InputError, listing
from ort_cffi.values.sparse import is_sparse

type Names = tuple[Hashable, ...]
# What `columns=` takes: the columns of the only input, or those of any inputs by name.
type Columns = Sequence[Hashable] | Mapping[str, Hashable | Sequence[Hashable]]
TOKEN_IDS = "input_ids"
# Arrow keeps a pandas index in columns whose names start so.
_STORED_INDEX = "__index_level_"


class Table:
    """Values by name. They may be columns, or the fields of one record.

    Attributes:
        names: The columns' names, in order.
        has_rows: Whether every value is sure to be a column.
        has_order: Whether the order of the names means anything.
        index_names: The names of a pandas index, which a user may take for columns.
    """

    has_rows = False

    def __init__(self, source: Any, names: Names) -> None:
        self._source, self.names = source, names
        self.has_order = TOKEN_IDS not in names

    @property
    def index_names(self) -> Names:
        return ()

    def read(self, names: Sequence[Hashable]) -> Mapping[Hashable, object]:
        return {name: self._source[name] for name in names}


class _Frame(Table):
    """Libraries agree on how a column is picked, and a wrapper would take longer than that does."""

    has_rows = True

    def __init__(self, frame: Any) -> None:
        if hasattr(type(frame), "column_names"):  # In Arrow, `columns` has the values.
            names = [name for name in frame.column_names if not name.startswith(_STORED_INDEX)]
        else:
            names = frame.columns
        super().__init__(frame, tuple(names.tolist() if hasattr(names, "tolist") else names))

    @property
    def index_names(self) -> Names:
        return tuple(getattr(getattr(self._source, "index", None), "names", ()))

    def read(self, names: Sequence[Hashable]) -> Mapping[Hashable, object]:
        try:
            return super().read(names)
        except KeyError as error:  # Arrow cannot pick a column whose name another has too.
            raise InputError(f"Cannot read a column: {error}.") from error


class _DaskFrame(_Frame):
    def read(self, names: Sequence[Hashable]) -> Mapping[Hashable, object]:
        return _Frame(self._source[list(names)].compute()).read(names)


class _LazyFrame(Table):
    """Only the columns that the model takes are computed, and all at once."""

    has_rows = True

    def read(self, names: Sequence[Hashable]) -> Mapping[Hashable, object]:
        return _Frame(self._source.select(list(names)).collect().to_native()).read(names)


class _Records(Table):
    """A key that only some records have is null in the others."""

    has_rows = True

    def __init__(self, records: Sequence[Mapping[Hashable, object]]) -> None:
        fullest = max(records, key=len)
        others = set[Hashable]().union(*records).difference(fullest)
        super().__init__(records, (*fullest, *sorted(others, key=repr)))
        self.has_order = self.has_order and not others

    def read(self, names: Sequence[Hashable]) -> Mapping[Hashable, object]:
        return {name: [record.get(name) for record in self._source] for name in names}


def quoted(names: Iterable[Hashable]) -> str:
    return listing([str(name) for name in names])


def is_frame(data: object) -> bool:
    # The class is asked first, since asking a lazy frame for its columns sets it to work.
    return hasattr(type(data), "columns") or hasattr(data, "columns")


def is_record(data: object) -> bool:
    return (isinstance(data, Mapping) and not is_sparse(data)) or hasattr(data, "type_ids")


def as_table(data: Any) -> Table | None:
    """None for anything that has no names in it, such as an array or an empty list."""
    if is_frame(data):
        return _from_frame(data)
    if is_sparse(data):  # One kind is a dict.
        return None
    if isinstance(data, np.ndarray | np.void):
        return Table(data, data.dtype.names) if data.dtype.names else None
    if (record := _as_mapping(data)) is not None:
        return Table(record, tuple(record))
    if not isinstance(data, Sequence) or not data or _as_mapping(data[0]) is None:
        return None
    if set(map(type, data)) == {dict}:
        return _Records(data)
    records = []
    for row, item in enumerate(data):
        if (record := _as_mapping(item)) is None:
            raise InputError(f"Row {row} is not a record, but {item!r:.40}.")
        records.append(record)
    return _Records(records)


def _from_frame(frame: Any) -> Table:
    kind = type(frame)
    if hasattr(kind, "to_native"):  # It is wrapped by narwhals.
        return _from_frame(frame.to_native())
    if hasattr(kind, "compute"):
        return _DaskFrame(frame)
    if hasattr(kind, "__array__"):
        return _Frame(frame)
    import narwhals

    wrapped = narwhals.from_native(frame, pass_through=True)
    if isinstance(wrapped, narwhals.LazyFrame):
        return _LazyFrame(wrapped, tuple(wrapped.collect_schema()))
    return _Frame(frame)


def _as_mapping(data: Any) -> Mapping[Hashable, object] | None:
    if isinstance(data, dict):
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
