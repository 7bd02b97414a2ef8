"""One-node models, for what the C API cannot do."""

from collections.abc import Sequence
from functools import cache, lru_cache

import numpy as np

from ort_cffi.native import Handle, c, check, create, ffi, lib, runtime, text_array
from ort_cffi.onnx_format import fields
from ort_cffi.onnx_format.wire import field, repeated
from ort_cffi.types.dtypes import DType, element


class Helper:
    """A loaded model of one node, which is called with its inputs and gives its one output."""

    def __init__(self, operator: str, inputs: Sequence[bytes], *node: bytes) -> None:
        """`inputs` are encoded types, and `node` is the rest of the node's fields."""
        names = [f"input{index}" for index in range(len(inputs))]
        model = fields.encode_model(
            {"": 18, "ai.onnx.ml": 1},
            field(fields.Graph.NODES, fields.encode_node(operator, names, "result", *node)),
            *(
                field(
                    fields.Graph.INPUTS,
                    field(fields.ValueInfo.NAME, name),
                    field(fields.ValueInfo.TYPE, kind),
                )
                for name, kind in zip(names, inputs, strict=True)
            ),
            field(fields.Graph.OUTPUTS, field(fields.ValueInfo.NAME, "result")),
        )
        options = create(lib.CreateSessionOptions)
        check(lib.SetIntraOpNumThreads(options.pointer, 1))
        check(lib.DisableCpuMemArena(options.pointer))
        check(lib.DisableMemPattern(options.pointer))  # It would remember every shape.
        check(lib.SetSessionLogSeverityLevel(options.pointer, lib.ORT_LOGGING_LEVEL_FATAL))
        self._session = create(
            lib.CreateSessionFromArray, runtime().env, model, len(model), options.pointer
        )
        self._inputs, self._outputs = text_array(names), text_array(["result"])

    def __call__(self, *inputs: c.OrtValue) -> Handle[c.OrtValue]:
        fed = self._inputs, inputs, len(inputs)
        return create(lib.Run, self._session.pointer, ffi.NULL, *fed, self._outputs, 1)


@cache
def empty_sequence_maker(dtype: DType) -> Helper:
    code = field(fields.Attribute.INTEGER, element(dtype).onnx_code)
    return Helper("SequenceEmpty", [], fields.encode_attribute("dtype", fields.Kind.INTEGER, code))


@lru_cache(maxsize=16)
def row_zipper(labels: tuple[str | int, ...]) -> Helper:
    """Makes a sequence of maps from a matrix of floats."""
    if isinstance(labels[0], str):
        name, kind, number = "classlabels_strings", fields.Kind.TEXTS, fields.Attribute.TEXTS
    else:
        name, kind, number = "classlabels_int64s", fields.Kind.INTEGERS, fields.Attribute.INTEGERS
    listed = fields.encode_attribute(name, kind, repeated(number, labels))
    matrix = tensor_proto(np.dtype(np.float32))
    return Helper("ZipMap", [matrix], field(fields.Node.DOMAIN, "ai.onnx.ml"), listed)


def tensor_proto(dtype: DType) -> bytes:
    return field(fields.Type.TENSOR, field(fields.Type.ELEMENT, element(dtype).onnx_code))
