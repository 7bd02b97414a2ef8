"""A way round ZipMap, whose rows the C API can give only by copying each one three times.

A rewrite replaces the node with Identity, and the dicts are made from the tensor of scores.
"""

import re
from collections import deque
from itertools import repeat
from operator import setitem
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from ort_cffi.errors import RunError
from ort_cffi.onnx_format import fields
from ort_cffi.onnx_format.model_file import ModelFile
from ort_cffi.onnx_format.wire import Message, field
from ort_cffi.types.dtypes import STRING, Array
from ort_cffi.types.value_types import MapType, SequenceType, tensor_type
from ort_cffi.values import dense
from ort_cffi.values.helper_models import row_zipper
from ort_cffi.values.value import Value

Label: TypeAlias = str | int

_BLOCK = 128
_ML_DOMAIN = "ai.onnx.ml"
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


def find_zip_maps(source: ModelFile) -> dict[str, ZipMap]:
    """The ZipMaps that make an output, which nothing else reads."""
    if _ML_DOMAIN not in source.opsets:
        return {}
    nodes, found = list(source.graph.messages(fields.Graph.NODES)), {}
    for node in filter(_is_zip_map, nodes):
        output, labels = node.text(fields.Node.OUTPUTS), _labels(node)
        mention = re.compile(re.escape(field(fields.Node.INPUTS, output)))  # In subgraphs too.
        is_read = any(mention.search(other.data) for other in nodes if other is not node)
        if output in source.output_names and not is_read and 0 < len(set(labels)) == len(labels):
            found[output] = ZipMap(labels)
    return found


def _is_zip_map(node: Message) -> bool:
    return (
        node.text(fields.Node.OPERATOR) == "ZipMap" and node.text(fields.Node.DOMAIN) == _ML_DOMAIN
    )


def _labels(node: Message) -> list[Label]:
    """Empty unless there is just one list of them, as the runtime demands."""
    attributes = list(node.messages(fields.Node.ATTRIBUTES))
    if len(attributes) != 1:
        return []
    labels = attributes[0]
    return [*labels.texts(fields.Attribute.TEXTS)] or [*labels.integers(fields.Attribute.INTEGERS)]
