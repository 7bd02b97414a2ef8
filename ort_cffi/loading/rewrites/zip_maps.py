"""A way round ZipMap, whose rows the C API can give only by copying each one three times.

The node is replaced by Identity, and the dicts are made from the tensor of scores.
"""

import re
from collections import deque
from itertools import repeat
from operator import setitem
from typing import Any

import numpy as np

from ort_cffi.errors import RunError
from ort_cffi.onnx_format import fields
from ort_cffi.onnx_format.model_file import ONNX_DOMAIN, ModelFile
from ort_cffi.onnx_format.wire import Message, field
from ort_cffi.types.dtypes import STRING, Array
from ort_cffi.types.value_types import MapType, SequenceType, tensor_type
from ort_cffi.values import dense
from ort_cffi.values.helper_models import row_zipper, tensor_proto
from ort_cffi.values.value import Value

_BLOCK = 128
_OPSET = 13
_ML_DOMAIN = "ai.onnx.ml"
_FLOAT = np.dtype(np.float32)


class ZipMap:
    def __init__(self, labels: list[Any]) -> None:
        self._labels = tuple(labels)
        # The keys of the runtime's maps are sorted.
        self._blank: dict[Any, Any] = dict.fromkeys(sorted(labels))
        key = STRING if isinstance(labels[0], str) else np.dtype(np.int64)
        self.type = SequenceType(MapType(key, tensor_type(_FLOAT, ())))

    def rows(self, scores: Array) -> list[dict[Any, float]]:
        """Copying a dict that has the keys, and filling it in, is faster than growing one."""
        labels = self._labels
        if scores.shape == (1, len(labels)):
            row = self._blank.copy()
            row.update(zip(labels, scores.tolist()[0]))  # noqa: B905  The keyword is slow.
            return [row]
        table = self._as_table(scores)
        rows = list(map(dict.copy, repeat(self._blank, len(table))))
        if len(table) < len(labels):
            deque(map(dict.update, rows, map(zip, repeat(labels), table.tolist())), maxlen=0)
            return rows
        for start in range(0, len(rows), _BLOCK):  # A block at a time, which stays in the cache.
            block, columns = rows[start : start + _BLOCK], table[start : start + _BLOCK].T.tolist()
            for label, column in zip(labels, columns, strict=True):
                deque(map(setitem, block, repeat(label), column), maxlen=0)
        return rows

    def value(self, scores: Any) -> Value:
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


def without_zip_maps(source: ModelFile, zip_maps: dict[str, ZipMap]) -> ModelFile:
    def replace_node(node: Message) -> bytes | memoryview:
        if node.text(fields.Node.OUTPUTS) not in zip_maps:
            return node.data
        kept = node.without(fields.Node.OPERATOR, fields.Node.DOMAIN, fields.Node.ATTRIBUTES)
        return kept + field(fields.Node.OPERATOR, "Identity")

    def replace_value(value: Message) -> bytes | memoryview:
        if value.text(fields.ValueInfo.NAME) not in zip_maps:
            return value.data
        return value.without(fields.ValueInfo.TYPE) + field(
            fields.ValueInfo.TYPE, tensor_proto(_FLOAT)
        )

    graph = fields.Graph
    edits = {graph.NODES: replace_node, graph.OUTPUTS: replace_value, graph.VALUES: replace_value}
    # A model that imports only ai.onnx.ml needs an opset for Identity.
    opset = (
        b""
        if ONNX_DOMAIN in source.opsets
        else field(fields.Model.OPSETS, field(fields.Opset.VERSION, _OPSET))
    )
    return source.edited(edits, opset) if zip_maps else source


def _is_zip_map(node: Message) -> bool:
    return (node.text(fields.Node.DOMAIN), node.text(fields.Node.OPERATOR)) == (
        _ML_DOMAIN,
        "ZipMap",
    )


def _labels(node: Message) -> list[Any]:
    """Empty unless there is just one list of them, as the runtime demands."""
    attributes = list(node.messages(fields.Node.ATTRIBUTES))
    if len(attributes) != 1:
        return []
    return attributes[0].texts(fields.Attribute.TEXTS) or attributes[0].integers(
        fields.Attribute.INTEGERS
    )
