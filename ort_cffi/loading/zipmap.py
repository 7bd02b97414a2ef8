"""A way round ZipMap, whose rows the C API can give only by copying each one three times.

The tensor that feeds a ZipMap becomes a hidden output, and the dicts are made from that.
"""

from collections import deque
from itertools import repeat
from operator import setitem
from typing import Any, NamedTuple

from ort_cffi import onnx_schema as schema
from ort_cffi.dtypes import Array
from ort_cffi.loading.source import Source
from ort_cffi.protobuf import Message

_MANY_ROWS = 128
_ML_DOMAIN = "ai.onnx.ml"


class ZipMap(NamedTuple):
    scores: str  # The name of the tensor.
    labels: list[int] | list[str]  # Sorted, like the keys of the runtime's maps.
    columns: list[int] | None  # Where each label's score is, if not in that order.

    def rows(self, scores: Array) -> list[dict[int | str, float]]:
        table = scores if scores.ndim == 2 else scores.reshape(-1, len(self.labels))
        if self.columns:
            table = table.take(self.columns, axis=1)
        if len(table) < _MANY_ROWS:
            return list(map(dict, map(zip, repeat(self.labels), table.tolist())))  # type: ignore[arg-type]
        # Copying a dict that has the keys, and filling it in, is faster than growing one.
        rows: list[Any] = list(map(dict.copy, repeat(dict.fromkeys(self.labels), len(table))))
        for start in range(
            0, len(rows), _MANY_ROWS
        ):  # A block at a time, which stays in the cache.
            block = rows[start : start + _MANY_ROWS]
            for label, column in zip(
                self.labels, table[start : start + _MANY_ROWS].T.tolist(), strict=True
            ):
                deque(map(setitem, block, repeat(label), column), maxlen=0)
        return rows


def find_zip_maps(source: Source) -> dict[str, ZipMap]:
    """The ZipMap behind each output that has one."""
    if _ML_DOMAIN not in source.opsets:
        return {}
    outputs, found = source.output_names, {}
    for node in source.graph.messages(schema.Graph.NODES):
        if (node.text(schema.Node.DOMAIN), node.text(schema.Node.OPERATOR)) == (
            _ML_DOMAIN,
            "ZipMap",
        ):
            output, labels = node.text(schema.Node.OUTPUTS), _labels(node)
            if output in outputs and 0 < len(set(labels)) == len(labels):
                found[output] = _sorted(node.text(schema.Node.INPUTS), labels)
    # A model with external data has to be loaded by its path.
    return {} if found and source.external_files else found


def _labels(node: Message) -> list[int] | list[str]:
    for attribute in node.messages(schema.Node.ATTRIBUTES):
        labels = attribute.texts(schema.Attribute.TEXTS) or attribute.integers(
            schema.Attribute.INTEGERS
        )
        if labels:
            return labels
    return []


def _sorted(scores: str, labels: list[int] | list[str]) -> ZipMap:
    columns = sorted(range(len(labels)), key=labels.__getitem__)
    return ZipMap(scores, sorted(labels), None if columns == sorted(columns) else columns)  # type: ignore[arg-type]
