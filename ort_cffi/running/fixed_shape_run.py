"""The fastest way to run: when shapes recur, keep the runtime's values between runs."""

from collections.abc import Callable, Mapping
from functools import partial
from mmap import ACCESS_COPY, mmap
from typing import Any

import numpy as np
from numpy import ndarray

from ort_cffi.errors import RunCancelled, RunError, RunTimeout
from ort_cffi.loading.loaded_model import LoadedModel
from ort_cffi.native import lib
from ort_cffi.native.cancellable import CancellableRun
from ort_cffi.running.bound_strings import BoundStrings, StringBudget
from ort_cffi.running.feeds import positional_names
from ort_cffi.running.io_binding import ArrayBinder, IoBinding, encode_shape
from ort_cffi.running.outputs import Arrange, Outputs
from ort_cffi.types.dtypes import BOOL, STRING, Array, DType
from ort_cffi.values.arrays import is_ready

_SCRATCH_SIZE = 1024 * 1024
# Past this many bytes, binding a tensor anew for each run costs less than copying it.
_WORTH_COPYING = 16 * 1024
_CACHE_LINE = 64
_TRUE_IS_ONE = bytes([0] + [1] * 255)
_run_bound = lib.run_bound


class Workspace:
    """What the fixed-shape runs of one plan share, since only one of them runs at a time."""

    def __init__(self, arrange: Arrange) -> None:
        self.arrange, self.call = arrange, CancellableRun()
        # An mmap takes arrays faster than a numpy view does. A forked child gets its own copy.
        self.scratch = mmap(-1, _SCRATCH_SIZE, access=ACCESS_COPY)
        self.strings = StringBudget()


class _LargeTensor(ArrayBinder):
    """It is bound for each run: to the caller's array for an input, or a new one for an output."""

    def __init__(self, binding: IoBinding, name: str, like: Array, is_output: bool) -> None:
        super().__init__(binding, name, like.dtype, is_output)
        self._dtype, self._shape, self._encoded_shape = like.dtype, like.shape, encode_shape(like)
        self.allocated: list[Array] = []

    def put(self, array: Array) -> None:
        if not is_ready(array, self._dtype):
            raise ValueError("The array needs converting.")
        self.bind(array, self._encoded_shape)

    def allocate(self) -> None:
        array = np.empty(self._shape, self._dtype)
        self.allocated[:] = (array,)
        self.bind(array, self._encoded_shape)


type _Place = slice | _LargeTensor | BoundStrings
# An input's name or position, the dtype and the shape that it must have, and where it goes.
type _Input = tuple[str | int, DType, tuple[int, ...], _Place]


class _MixedPlaces:
    """Takes inputs as the scratch memory does, for a run in which not all of them go there."""

    def __init__(self, scratch: mmap) -> None:
        self._scratch = scratch

    def __setitem__(self, place: _Place, array: Array) -> None:
        if isinstance(place, slice):
            self._scratch[place] = array
        else:
            place.put(array)


class FixedShapeRun:
    """A binding shaped like one earlier run. Small tensors are copied through scratch memory.

    It guesses that the same input shapes give the same output shapes. If they do not, the run fails
    in silence and the caller makes it again as a `GeneralRun`, so the model must be repeatable.
    """

    def __init__(
        self,
        model: LoadedModel,
        inputs: Mapping[str, Array],
        outputs: Mapping[str, Array],
        workspace: Workspace,
    ) -> None:
        self._workspace, self._call, self._arrange = workspace, workspace.call, workspace.arrange
        self._binding = IoBinding(model)
        assert self._call.quiet_options
        self._arguments = self._binding.run_arguments(self._call.quiet_options)
        self._scratch_used = 0
        self._preparations: list[Callable[[], None]] = []
        self._output_makers = [self._add_output(name, like) for name, like in outputs.items()]
        self._only_output = self._output_makers[0] if len(outputs) == 1 else None
        self.has_failed = False

        places = {name: self._add_input(name, like) for name, like in inputs.items()}
        self._borrows = not all(isinstance(place, slice) for place in places.values())
        self._places: Any = _MixedPlaces(workspace.scratch) if self._borrows else workspace.scratch
        wanted = {name: (like.dtype, like.shape, places[name]) for name, like in inputs.items()}
        self._by_name: list[_Input] = [(name, *rest) for name, rest in wanted.items()]
        in_order = enumerate(positional_names(model, inputs))
        self._by_position: list[_Input] = [(position, *wanted[name]) for position, name in in_order]

    def run(self, feed: Any, call: CancellableRun | None = None) -> Outputs | None:
        """The outputs, or None if this feed has to be run the general way."""
        if type(feed) is dict:
            inputs = self._by_name
            if self._borrows:  # The arrays must outlive the run, whatever becomes of the dict.
                feed = feed.copy()
        elif type(feed) is tuple and self._by_position:
            inputs = self._by_position
        else:
            return None
        if len(feed) != len(inputs):
            return None
        try:
            # This inlines `is_ready`. A place refuses a strided array, and bools are mended below.
            for key, dtype, shape, place in inputs:
                array = feed[key]
                if type(array) is not ndarray or array.dtype is not dtype or array.shape != shape:
                    return None
                self._places[place] = array
            if self._preparations:
                for prepare in self._preparations:
                    prepare()
        except KeyError, ValueError:
            return None
        try:
            if call is None:
                self._call.launch(_run_bound, self._arguments)
            else:
                assert call.quiet_options
                self._binding.launch(call, call.quiet_options)
        except RunCancelled, RunTimeout:
            raise
        except RunError:
            self.has_failed = True
            return None
        arrange, make = self._arrange, self._only_output
        if make is not None:
            return arrange((make(),))
        outputs = []
        for make in self._output_makers:  # A comprehension would cost a call on Python 3.11.
            outputs.append(make())
        return arrange(outputs)

    def _add_input(self, name: str, like: Array) -> _Place:
        if like.dtype == STRING:
            return BoundStrings(self._binding, name, like, False, self._workspace.strings)
        tensor = _LargeTensor(self._binding, name, like, is_output=False)
        if not (place := self._reserve(like.nbytes)):
            return tensor
        tensor.bind(self._view(place, like))
        if like.dtype == BOOL:
            self._preparations.append(partial(_normalise_bools, self._workspace.scratch, place))
        return place

    def _add_output(self, name: str, like: Array) -> Callable[[], Array]:
        """Bind an output, and give what makes the caller's array of it after a run."""
        if like.dtype == STRING:
            strings = BoundStrings(self._binding, name, like, True, self._workspace.strings)
            self._preparations.append(strings.clear)
            return strings.read
        tensor = _LargeTensor(self._binding, name, like, is_output=True)
        if not (place := self._reserve(like.nbytes)):
            self._preparations.append(tensor.allocate)
            return tensor.allocated.pop
        view = self._view(place, like)
        tensor.bind(view)
        return view.copy

    def _reserve(self, size: int) -> slice | None:
        start = self._scratch_used
        if size > _WORTH_COPYING or start + size + _CACHE_LINE > _SCRATCH_SIZE:
            return None
        self._scratch_used += size + _CACHE_LINE - size % _CACHE_LINE
        return slice(start, start + size)

    def _view(self, place: slice, like: Array) -> Array:
        return ndarray(like.shape, like.dtype, self._workspace.scratch, place.start)


def _normalise_bools(scratch: mmap, place: slice) -> None:
    scratch[place] = scratch[place].translate(_TRUE_IS_ONE)
