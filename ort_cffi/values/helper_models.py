"""One-node models, for what the C API cannot do."""

from functools import cache, lru_cache
from typing import TYPE_CHECKING, Any

import numpy as np

from ort_cffi.native import Handle, c, check, create, ffi, lib, runtime, text_array
from ort_cffi.types.dtypes import DType, element

if TYPE_CHECKING:
    from ort_cffi.model.building import AttributeValue


class Helper:
    """A loaded model of one node, which is called with its inputs and gives its one output."""

    def __init__(
        self, operator: str, inputs: dict[str, DType], domain: str, **attributes: AttributeValue
    ) -> None:
        from ort_cffi.model.building import one_node_model  # Most programs never import protobuf.

        model = one_node_model(operator, inputs, domain, **attributes)
        options = create(lib.CreateSessionOptions)
        check(lib.SetIntraOpNumThreads(options.pointer, 1))
        check(lib.DisableCpuMemArena(options.pointer))
        check(lib.DisableMemPattern(options.pointer))  # It would remember every shape.
        check(lib.SetSessionLogSeverityLevel(options.pointer, lib.ORT_LOGGING_LEVEL_FATAL))
        self._session = create(
            lib.CreateSessionFromArray, runtime().env, model, len(model), options.pointer
        )
        self._inputs, self._outputs = text_array(inputs), text_array(["result"])

    def __call__(self, *inputs: c.OrtValue) -> Handle[c.OrtValue]:
        fed = self._inputs, inputs, len(inputs)
        return create(lib.Run, self._session.pointer, ffi.NULL, *fed, self._outputs, 1)


@cache
def empty_sequence_maker(dtype: DType) -> Helper:
    return Helper("SequenceEmpty", {}, "", dtype=element(dtype).onnx_code)


@lru_cache(maxsize=16)
def row_zipper(labels: tuple[Any, ...]) -> Helper:
    """Makes a sequence of maps from a matrix of floats."""
    name = "classlabels_strings" if isinstance(labels[0], str) else "classlabels_int64s"
    return Helper("ZipMap", {"scores": np.dtype(np.float32)}, "ai.onnx.ml", **{name: labels})
