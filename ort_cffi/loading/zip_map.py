"""A way round ZipMap, whose rows the C API can give only by copying each one three times.

A rewrite replaces the node with Identity, and the dicts are made from the tensor of scores.
"""

from collections import deque
from itertools import repeat
from operator import setitem

import numpy as np
from numpy.typing import ArrayLike

from ort_cffi.errors import RunError
from ort_cffi.model.zip_maps import Label
from ort_cffi.types.dtypes import STRING, Array
from ort_cffi.types.value_types import MapType, SequenceType, tensor_type
from ort_cffi.values import dense
from ort_cffi.values.helper_models import row_zipper
from ort_cffi.values.value import Value

_BLOCK = 128
_FLOAT = np.dtype(np.float32)


class ZipMap:
    """Pairs each row of scores with the labels."""

    def __init__(self, labels: list[Label]) -> None:
        self._labels = tuple(labels)
        # The keys of the runtime's maps are sorted.
        self._blank: dict[Label, float] = dict.fromkeys(sorted(labels), 0.0)
        key = STRING if isinstance(labels[0], str) else np.dtype(np.int64)
        self.type = SequenceType(MapType(key, tensor_type(_FLOAT, ())))

    def rows(self, scores: Array) -> list[dict[Label, float]]:
        """Copying a dict that has the keys, and filling it in, is faster than growing one."""
        labels = self._labels
        if scores.shape == (1, len(labels)):
            row = self._blank.copy()
            row.update(zip(labels, scores.tolist()[0]))  # noqa: B905  The keyword is slow.
            return [row]
        table = self._as_table(scores)
        rows = list(map(dict.copy, repeat(self._blank, len(table))))
        # A deque with no room runs through an iterator in C, which is quicker than a `for` loop.
        if len(table) < len(labels):
            deque(map(dict.update, rows, map(zip, repeat(labels), table.tolist())), maxlen=0)
            return rows
        for start in range(0, len(rows), _BLOCK):  # A block at a time, which stays in the cache.
            block, columns = rows[start : start + _BLOCK], table[start : start + _BLOCK].T.tolist()
            for label, column in zip(labels, columns, strict=True):
                deque(map(setitem, block, repeat(label), column), maxlen=0)
        return rows

    def value(self, scores: ArrayLike) -> Value:
        table = dense.from_array(self._as_table(np.asarray(scores)))
        return Value.around(row_zipper(self._labels)(table.pointer), self.type)

    def _as_table(self, scores: Array) -> Array:
        if scores.ndim not in (1, 2) or scores.shape[-1] != len(self._labels):
            raise RunError(
                f"ZipMap has {len(self._labels)} labels, but got scores of shape {scores.shape}."
            )
        return scores.reshape(-1, len(self._labels))
