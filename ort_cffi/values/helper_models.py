"""One-node models, for what the C API cannot do."""

from functools import cache, lru_cache

import numpy as np

from ort_cffi.model import fields
from ort_cffi.model.declarations import encode_value
from ort_cffi.model.wire import field, repeated
from ort_cffi.native import Handle, c, check, create, ffi, lib, runtime, text_array
from ort_cffi.types.dtypes import DType, element


class Helper:
    """A loaded model of one node, which is called with its inputs and gives its one output."""

    def __init__(self, operator: str, takes_floats: bool, *node: bytes) -> None:
        """The model has one input if it `takes_floats`. `node` is the rest of the node's fields."""
        names = ["input"] if takes_floats else []
        model = fields.encode_model(
            {"": 18, "ai.onnx.ml": 1},
            field(fields.Graph.NODES, fields.encode_node(operator, names, "result", *node)),
            repeated(fields.Graph.INPUTS, [encode_value(name, np.dtype("f")) for name in names]),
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
    attribute = fields.encode_attribute("dtype", fields.Kind.INTEGER, code)
    return Helper("SequenceEmpty", False, attribute)


@lru_cache(maxsize=16)
def row_zipper(labels: tuple[str | int, ...]) -> Helper:
    """Makes a sequence of maps from a matrix of floats."""
    if isinstance(labels[0], str):
        name, kind, number = "classlabels_strings", fields.Kind.TEXTS, fields.Attribute.TEXTS
    else:
        name, kind, number = "classlabels_int64s", fields.Kind.INTEGERS, fields.Attribute.INTEGERS
    listed = fields.encode_attribute(name, kind, repeated(number, labels))
    return Helper("ZipMap", True, field(fields.Node.DOMAIN, "ai.onnx.ml"), listed)
