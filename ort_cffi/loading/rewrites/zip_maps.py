"""A way round ZipMap, whose rows the C API can give only by copying each one three times.

The node is replaced with Identity, and we make the dicts from the tensor of scores.
"""

from collections.abc import Collection

import numpy as np
from numpy.typing import ArrayLike

from ort_cffi.errors import RunError
from ort_cffi.model import walk
from ort_cffi.model.building import make_value
from ort_cffi.model.model_file import ModelFile
from ort_cffi.model.names import ONNX_DOMAIN, text
from ort_cffi.model.proto import NodeProto
from ort_cffi.types.dtypes import STRING, Array
from ort_cffi.types.value_types import MapType, SequenceType, tensor_type
from ort_cffi.values import dense
from ort_cffi.values.containers import row_zipper
from ort_cffi.values.value import Value

type Label = str | int

_OPERATOR = "ai.onnx.ml", "ZipMap"
_FLOAT = np.dtype(np.float32)
# With no more labels than this, many rows are quicker to fill in a column at a time.
_FEW_LABELS = 32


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
        labels, table = self._labels, self._as_table(scores)
        if len(labels) < len(table) and len(labels) <= _FEW_LABELS:
            rows = [self._blank.copy() for _ in range(len(table))]
            for label, column in zip(labels, table.T.tolist(), strict=True):
                for row, score in zip(rows, column, strict=True):
                    row[label] = score
            return rows
        rows = []
        for scored in table.tolist():
            rows.append(row := self._blank.copy())
            row.update(zip(labels, scored))  # noqa: B905  The keyword is slow.
        return rows

    def value(self, scores: ArrayLike) -> Value:
        table = dense.from_array(self._as_table(np.asarray(scores)))
        return Value.around(row_zipper(self._labels)(table.pointer), self.type)

    def _as_table(self, scores: Array) -> Array:
        if scores.ndim not in (1, 2) or scores.shape[-1] != len(self._labels):
            raise RunError(
                f"ZipMap has {len(self._labels)} labels, but got scores of shape {scores.shape}."
            )
        return scores if scores.ndim == 2 else scores[None]


def find_zip_maps(source: ModelFile) -> dict[str, ZipMap]:
    """One for each ZipMap node that makes an output which nothing else reads, by that output."""
    if _OPERATOR[0] not in source.opsets:
        return {}
    graph = source.outline.graph
    read = {name for node in graph.node for name in walk.read_names(node)}
    found = {}
    for node in graph.node:
        if walk.operator_of(node) == _OPERATOR and len(node.output) == 1:
            output, labels = node.output[0], _labels(node)
            is_last = text(output) in source.output_names and output not in read
            if is_last and 0 < len(set(labels)) == len(labels):
                found[text(output)] = ZipMap(labels)
    return found


def without_zip_maps(source: ModelFile, outputs: Collection[str]) -> ModelFile:
    """Have those outputs hold the tensors of scores."""
    model = source.copy_outline()
    for node in model.graph.node:
        if node.output and text(node.output[0]) in outputs:
            node.op_type, node.domain = "Identity", ""
            node.ClearField("attribute")
    for value in (*model.graph.output, *model.graph.value_info):
        if text(value.name) in outputs:
            value.CopyFrom(make_value(value.name, _FLOAT))
    if ONNX_DOMAIN not in source.opsets:  # With ai.onnx.ml alone, it has no Identity.
        model.opset_import.add(domain="", version=13)
    return source.with_outline(model)


def _labels(node: NodeProto) -> list[Label]:
    """Empty unless there is just one list of them, as the runtime demands."""
    if len(node.attribute) != 1:
        return []
    [labels] = node.attribute
    return [*map(text, labels.strings)] or [*labels.ints]
