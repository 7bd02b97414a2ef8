"""The fastest way to run: when small shapes repeat, keep the runtime's values between runs."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy import ndarray

from ort_cffi.dtypes import BOOL, Array
from ort_cffi.errors import RunError
from ort_cffi.loading.model import Model
from ort_cffi.native import check, create, encode, lib
from ort_cffi.native.flights import Flight
from ort_cffi.values import dense


class Replay:
    """Buffers shaped like one run's inputs and outputs, which later runs copy in and out of.

    That is a bet that the same input shapes give the same output shapes. If they do not, the run
    fails silently and is made again the ordinary way, so the model must be repeatable.
    """

    __slots__ = ("_arguments", "_binding", "_inputs", "_launch", "_outputs", "failed")

    def __init__(self, model: Model, inputs: Mapping[str, Array], outputs: Mapping[str, Array]) -> None:
        needs: list[object] = [model.handle]
        self._binding = create(lib.CreateIoBinding, model.handle.pointer, needs=needs)

        def bind(function: Any, name: str, example: Array) -> Array:
            buffer = np.zeros(example.shape, example.dtype)
            needs.append(tensor := dense.from_array(buffer))
            check(function(self._binding.pointer, encode(name), tensor.pointer))
            return buffer

        self._inputs = [
            (name, example.dtype, example.shape, _as_target(bind(lib.BindInput, name, example)))
            for name, example in inputs.items()
        ]
        self._outputs = [bind(lib.BindOutput, name, example) for name, example in outputs.items()]
        silent = create(lib.CreateRunOptions)
        check(lib.RunOptionsSetRunLogSeverityLevel(silent.pointer, lib.ORT_LOGGING_LEVEL_FATAL))
        self._launch = Flight(silent, model.is_repeatable).launch
        self._arguments = model.handle.pointer, silent.pointer, self._binding.pointer
        self.failed = False

    def run(self, feed: Mapping[str, Any]) -> list[Array] | None:
        """The outputs, or None if this feed has to be run the ordinary way."""
        for name, dtype, shape, buffer in self._inputs:
            array = feed[name]
            if type(array) is not ndarray or array.shape != shape or array.dtype != dtype:
                return None
            buffer[...] = array
        try:
            self._launch(_run_with_binding, self._arguments)
        except RunError:
            self.failed = True
            return None
        outputs = []
        for buffer in self._outputs:  # A comprehension costs a call on Python 3.11.
            outputs.append(buffer.copy())
        return outputs


def suits_replay(arrays: Sequence[object]) -> bool:
    return all(type(array) is ndarray and array.nbytes <= dense.SMALL for array in arrays)


def _as_target(buffer: Array) -> Array:
    # Casting a bool to an integer turns any true byte into 1.
    return buffer.view(np.uint8) if buffer.dtype == BOOL else buffer


_run_with_binding = lib.RunWithBinding
