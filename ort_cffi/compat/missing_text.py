"""A NaN among strings, which is how pandas and scikit-learn mark a missing category."""

from collections.abc import Mapping

import numpy as np

from ort_cffi.types.dtypes import STRING
from ort_cffi.types.value_types import TensorType, Type, present


def with_nan_as_text(feed: Mapping[str, object], types: Mapping[str, Type]) -> Mapping[str, object]:
    """The feed with "nan" for each NaN in a string input. It is `feed` itself if there is none."""
    changed = {}
    for name, source in feed.items():
        declared = present(types[name]) if name in types else None
        if type(declared) is TensorType and declared.dtype == STRING:
            replaced = _replace_nan(source)
            if replaced is not source:
                changed[name] = replaced
    return {**feed, **changed} if changed else feed


def _replace_nan(source: object) -> object:
    is_object_array = type(source) is np.ndarray and source.dtype == STRING
    if not (is_object_array or isinstance(source, list | tuple)):
        return source
    try:
        array = np.array(source, STRING)
    except ValueError:  # It is ragged, which the run will report.
        return source
    places = [
        place
        for place, item in enumerate(array.ravel().tolist())
        if type(item) is not str and isinstance(item, float | np.floating) and np.isnan(item)
    ]
    array.flat[places] = "nan"
    return array if places else source
