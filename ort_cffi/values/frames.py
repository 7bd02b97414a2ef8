"""What is lost when numpy makes an array of a frame: its columns' names, its index and categories."""

from collections.abc import Hashable, Iterable
from functools import lru_cache
from typing import Any

from ort_cffi.errors import InputError, listing
from ort_cffi.types.dtypes import Array

type Names = tuple[Hashable, ...]
# The order in which each set of columns first made up one of a model's inputs.
type Orders = dict[tuple[str, frozenset[Hashable], int], Names]

_MOST_ORDERS = 1000
# Arrow gives this name, and a number, to the column in which it keeps an index that has none.
_UNNAMED_INDEX = "__index_level_"


def is_frame(data: object) -> bool:
    # The class is asked first, since asking a lazy frame for its columns sets it to work.
    return hasattr(type(data), "columns") or hasattr(data, "columns")


def as_native(data: Any) -> Any:
    """The frame or the column itself, if narwhals has wrapped it."""
    return data.to_native() if hasattr(type(data), "to_native") else data


def columns_of(frame: Any) -> tuple[Names, Names]:
    """The names of a frame's columns, and of those in which Arrow keeps a pandas frame's index."""
    if hasattr(type(frame), "itercolumns"):
        schema = frame.schema
        return tuple(schema.names), _index_columns((schema.metadata or {}).get(b"pandas"))
    names = frame.columns
    return tuple(names.tolist() if hasattr(names, "tolist") else names), ()


@lru_cache(maxsize=64)
def _index_columns(pandas_metadata: bytes | None) -> Names:
    import json

    described = json.loads(pandas_metadata or b"{}").get("index_columns", ())
    return tuple(name for name in described if isinstance(name, str))  # A range has no column.


def features(names: Names, stored_index: Names) -> Names:
    """The columns that make up a matrix when none are chosen."""
    return tuple(
        name
        for name in names
        if name not in stored_index and not str(name).startswith(_UNNAMED_INDEX)
    )


def quoted(names: Iterable[Hashable]) -> str:
    return listing([str(name) for name in names])


def check_order(orders: Orders, name: str, columns: Names) -> None:
    """The model does not know its columns' names, but two orders cannot both be right."""
    if len(orders) > _MOST_ORDERS:
        orders.clear()
    key = name, frozenset(columns), len(columns)  # A name may repeat.
    first = orders.setdefault(key, columns)
    if first != columns:
        raise InputError(
            f"The columns {quoted(columns)} came in another order before: {quoted(first)}. Give "
            f"the one that input {name!r} was trained on, with prepare's columns=."
        )


def check_frame(orders: Orders, name: str, source: Any) -> None:
    """A frame that is given as one input's array must have only features, in a steady order.

    Call this once the array is made, so that a frame that fails sets no order.
    """
    if not (hasattr(type(source), "columns") and hasattr(type(source), "__array__")):
        return
    columns, index = columns_of(as_native(source))
    if (kept := features(columns, index)) != columns:
        stored = [column for column in columns if column not in kept]
        raise InputError(
            f"The table for input {name!r} keeps a pandas index in {quoted(stored)}, which is not "
            "a feature. Give it through session.prepare."
        )
    check_order(orders, name, columns)


def has_categories(source: Any) -> bool:
    """Whether a column, or any column of a frame, is a pandas categorical or an Arrow dictionary."""
    source = as_native(source)
    kind = type(source)
    if hasattr(kind, "dtype"):
        types = [source.dtype]
    elif hasattr(kind, "dtypes"):
        types = source.dtypes
    elif hasattr(kind, "itercolumns"):
        types = source.schema.types
    else:
        types = [getattr(source, "type", None)]
    return any(hasattr(getattr(each, "pyarrow_dtype", each), "ordered") for each in types)


def refuse_categories(source: Any, array: Array) -> None:
    """`array` is what numpy has made of `source`. Only text without nulls is sure to be right.

    Some models take a category's code where others take its number, and Arrow fills a null with one
    of the categories.
    """
    if has_categories(source) and (array.dtype.kind in "biuf" or _has_arrow_nulls(source)):
        raise InputError(
            f"got a {type(source).__name__} with categories; give it through session.prepare, "
            "or give plain values"
        )


def _has_arrow_nulls(source: Any) -> bool:
    source = as_native(source)
    if hasattr(type(source), "itercolumns"):
        return any(column.null_count for column in source.itercolumns())
    return hasattr(type(source), "null_count") and bool(source.null_count)
