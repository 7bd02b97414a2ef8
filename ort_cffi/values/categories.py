"""Categorical columns, of which numpy does not always make the array that was meant."""

from typing import Any

from ort_cffi.errors import InputError
from ort_cffi.types.dtypes import Array


def has_categories(source: Any) -> bool:
    """Whether a column, or any column of a frame, is a pandas categorical or an Arrow dictionary."""
    kind = type(source)
    if hasattr(kind, "to_native"):  # It is wrapped by narwhals.
        return has_categories(source.to_native())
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
    if hasattr(type(source), "to_native"):
        source = source.to_native()
    if hasattr(type(source), "itercolumns"):
        return any(column.null_count for column in source.itercolumns())
    return hasattr(type(source), "null_count") and bool(source.null_count)
