"""The fastest way to run: when shapes recur, keep the runtime's values between runs."""

from collections.abc import Callable, Mapping
from functools import partial
from mmap import mmap
from typing import Any

import numpy as np
from numpy import ndarray

from ort_cffi.dtypes import BOOL, Array, element
from ort_cffi.errors import RunError
from ort_cffi.loading.model import Model
from ort_cffi.native import Pointer, check, create, encode, ffi, lib, runtime
from ort_cffi.native.flights import Flight
from ort_cffi.running.outputs import Outputs, outputs_class
from ort_cffi.types import TensorType
from ort_cffi.values.arrays import as_array

# Past this many bytes, binding a tensor anew for each run costs less than copying it.
_WORTH_COPYING = 16 * 1024
_ALIGNMENT = 64
_TRUE_IS_ONE = bytes([0] + [1] * 255)
_run_with_binding = lib.RunWithBinding


class Replay:
    """A binding shaped like one run. Small tensors are copied in and out of places in a slab.

    That is a bet that the same input shapes give the same output shapes. If they do not, the run
    fails in silence and is made again the ordinary way, so the model must be repeatable.
    """

    def __init__(
        self,
        model: Model,
        inputs: Mapping[str, Array],
        outputs: Mapping[str, Array],
        slab: mmap,
        flight: Flight,
    ) -> None:
        self._binding = create(
            lib.CreateIoBinding, model.handle.pointer, needs=(model.handle, slab)
        )
        self._arguments = model.handle.pointer, flight.pointer, self._binding.pointer
        self._flight = flight
        self._slab: Any = slab
        self._slab_used = 0
        self._preparations: list[Callable[[], None]] = []
        self._output_makers = [self._add_output(*output) for output in outputs.items()]
        self._outputs_class = outputs_class(tuple(outputs))
        self.failed = False

        slots = {
            name: (like.dtype, like.shape, self._add_input(name, like))
            for name, like in inputs.items()
        }
        self._by_name = [(name, *slot) for name, slot in slots.items()]
        leading = model.input_names[: len(slots)]
        self._by_position = None
        if slots.keys() == set(leading):
            self._by_position = [(position, *slots[name]) for position, name in enumerate(leading)]

    def run(self, feed: Any) -> Outputs | None:
        """The outputs, or None if this feed has to be run the ordinary way."""
        slots = (
            self._by_name
            if type(feed) is dict
            else self._by_position
            if type(feed) is tuple
            else None
        )
        if slots is None or len(feed) != len(slots):
            return None
        try:
            for key, dtype, shape, place in slots:
                array = feed[key]
                if type(array) is not ndarray or array.dtype is not dtype or array.shape != shape:
                    return None
                if type(place) is slice:
                    self._slab[place] = array
                else:
                    place.borrow(array)
        except (KeyError, ValueError):  # Other names, or an array that is not contiguous.
            return None
        if self._preparations:
            for prepare in self._preparations:
                prepare()
        try:
            self._flight.launch(_run_with_binding, self._arguments)
        except RunError:
            self.failed = True
            return None
        outputs = []
        for make in self._output_makers:  # A comprehension would cost a call on Python 3.11.
            outputs.append(make())
        return self._outputs_class(outputs)

    def _add_input(self, name: str, like: Array) -> Any:
        tensor = _Bindable(self._binding.pointer, name, like, is_output=False)
        place = self._reserve(like.nbytes)
        if place is None:
            return tensor
        tensor.bind(ndarray(like.shape, like.dtype, self._slab, place.start))
        if like.dtype == BOOL:
            self._preparations.append(partial(_normalise_bools, self._slab, place))
        return place

    def _add_output(self, name: str, like: Array) -> Callable[[], Array]:
        tensor = _Bindable(self._binding.pointer, name, like, is_output=True)
        place = self._reserve(like.nbytes)
        if place is None:
            self._preparations.append(tensor.allocate)
            return tensor.allocated.pop
        view = ndarray(like.shape, like.dtype, self._slab, place.start)
        tensor.bind(view)
        return view.copy

    def _reserve(self, size: int) -> slice | None:
        start = self._slab_used
        if size > _WORTH_COPYING or start + size + _ALIGNMENT > len(self._slab):
            return None
        self._slab_used += size + _ALIGNMENT - size % _ALIGNMENT
        return slice(start, start + size)


class _Bindable:
    """An input or output of a binding. It reads an array only during the run that follows."""

    def __init__(self, binding: Pointer, name: str, like: Array, is_output: bool) -> None:
        self._type = TensorType(like.dtype, like.shape)
        self._shape = like.shape
        self._fields = {
            "binding": binding,
            "cpu": runtime().cpu,
            "name": ffi.new("char[]", encode(name)),
            "is_output": is_output,
            "type": element(like.dtype).code,
            "shape": ffi.new("int64_t[]", [like.ndim, *like.shape]),
        }
        self._pointer = ffi.new("Bindable *", self._fields)
        self.allocated: list[Array] = []

    def bind(self, array: Array) -> None:
        check(lib.bind_memory(self._pointer, ffi.from_buffer(array)))

    def borrow(self, array: Array) -> None:
        if as_array(array, self._type) is not array:
            raise ValueError
        self.bind(array)

    def allocate(self) -> None:
        array = np.empty(self._shape, self._type.dtype)
        self.allocated[:] = (array,)
        self.bind(array)


def _normalise_bools(slab: mmap, place: slice) -> None:
    slab[place] = slab[place].translate(_TRUE_IS_ONE)
