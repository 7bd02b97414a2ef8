"""What the official package takes as strings, and the native interface does not.

NaN and None are how pandas and scikit-learn mark a missing category, which converted encoders know
as "nan" and "None". An `np.void` holds the bytes of a string.
"""

from collections.abc import Mapping

import numpy as np

from ort_cffi.model.operators import REPEATABLE
from ort_cffi.types.dtypes import STRING
from ort_cffi.types.value_types import TensorType, Type, present

_ENCODERS = {"CategoryMapper", "LabelEncoder", "OneHotEncoder"}
# Of the operators that we know, these are the ones that would take "None" for a word.
_READ_TEXT = {
    "MurmurHash3",
    "RegexFullMatch",
    "StringConcat",
    "StringNormalizer",
    "StringSplit",
    "TfIdfVectorizer",
    "Tokenizer",
}


def only_encodes_strings(operators: set[tuple[str, str]]) -> bool:
    """Whether a model with these domains and operators has no use for strings but as categories."""
    names = {name for _, name in operators}
    return operators <= REPEATABLE and bool(names & _ENCODERS) and not names & _READ_TEXT


def with_text(
    feed: Mapping[str, object], types: Mapping[str, Type], takes_none: bool
) -> Mapping[str, object]:
    """The feed with text in place of these in its string inputs, or `feed` if they have none."""
    changed = {}
    for name, source in feed.items():
        declared = present(types[name]) if name in types else None
        if type(declared) is TensorType and declared.dtype == STRING:
            replaced = _replace_marks(source, takes_none)
            if replaced is not source:
                changed[name] = replaced
    return {**feed, **changed} if changed else feed


def _replace_marks(source: object, takes_none: bool) -> object:
    if type(source) is np.ndarray and source.dtype.type is np.void and not source.dtype.names:
        return source.astype(STRING)  # Each item becomes bytes.
    is_object_array = type(source) is np.ndarray and source.dtype == STRING
    if not (is_object_array or isinstance(source, list | tuple)):
        return source
    try:
        array = np.array(source, STRING)
    except ValueError:  # It is ragged, which the run will report.
        return source
    marks = {
        place: str(item)
        for place, item in enumerate(array.ravel().tolist())
        if type(item) is not str and (takes_none if item is None else _is_nan(item))
    }
    array.flat[list(marks)] = np.array(list(marks.values()), STRING)
    return array if marks else source


def _is_nan(item: object) -> bool:
    return isinstance(item, float | np.floating) and bool(np.isnan(item))
