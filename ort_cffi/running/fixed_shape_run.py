"""The fastest way to run: when shapes recur, keep the runtime's values between runs."""

from collections.abc import Callable, Mapping
from functools import partial
from mmap import ACCESS_COPY, mmap
from typing import Any

import numpy as np
from numpy import ndarray

from ort_cffi.errors import RunCancelled, RunError, RunTimeout
from ort_cffi.loading.loaded_model import LoadedModel
from ort_cffi.native import check, ffi, lib, runtime
from ort_cffi.native.cancellable import CancellableRun
from ort_cffi.running.io_binding import ArrayBinder, IoBinding, encode_shape
from ort_cffi.running.outputs import Arrange, Outputs
from ort_cffi.types.dtypes import BOOL, STRING, Array
from ort_cffi.values import dense
from ort_cffi.values.arrays import is_ready
from ort_cffi.values.strings import StringReader, write_strings

_SCRATCH_SIZE = 1024 * 1024
# Past this many bytes, binding a tensor anew for each run costs less than copying it.
_WORTH_COPYING = 16 * 1024
_CACHE_LINE = 64
_MOST_STRING_BYTES = 8 * 1024 * 1024
_EMPTY = ffi.new("char[]", b"")
_TRUE_IS_ONE = bytes([0] + [1] * 255)
_run_bound = lib.run_bound


class StringBudget:
    """Strings never give memory back, so runs that keep them are dropped after this much text."""

    bytes_left = _MOST_STRING_BYTES

    def check(self) -> None:
        if self.bytes_left < 0:
            raise ValueError("These tensors have held too much text.")


class _BoundStrings:
    """A string tensor that stays bound, and is written before each run or read after it."""

    def __init__(
        self, binding: IoBinding, name: str, like: Array, is_output: bool, budget: StringBudget
    ) -> None:
        tensor = dense.allocate(STRING, like.shape, runtime().allocator)
        binding.bind_value(name, tensor, is_output)
        self._tensor, self._reader, self._budget = tensor.pointer, StringReader(like.shape), budget
        self._blanks = ffi.new("char *[]", [_EMPTY] * like.size)

    def put(self, array: Array) -> None:
        self._budget.check()
        self._budget.bytes_left -= write_strings(self._tensor, array)

    def clear(self) -> None:
        """Kernels expect new strings, and leave some as they find them."""
        self._budget.check()
        check(lib.FillStringTensor(self._tensor, self._blanks, len(self._blanks)))

    def read(self) -> Array:
        array = self._reader.read(self._tensor)
        self._budget.bytes_left -= self._reader.size
        return array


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
        self._scratch, self._binding = workspace.scratch, IoBinding(model)
        assert self._call.quiet_options
        self._arguments = self._binding.run_arguments(self._call.quiet_options)
        self._scratch_used = 0
        self._preparations: list[Callable[[], None]] = []
        self._output_makers = [self._add_output(name, like) for name, like in outputs.items()]
        self._inputs = [
            (name, like.dtype, like.shape, self._add_input(name, like))
            for name, like in inputs.items()
        ]
        self.has_failed = False

    def run(self, feed: dict[str, Any], call: CancellableRun | None) -> Outputs | None:
        """The outputs, or None if this feed has to be run the general way."""
        # A wrong guess must go unlogged, which a call with the user's settings cannot promise.
        if len(feed) != len(self._inputs) or (call and not call.quiet_options):
            return None
        borrowed = []  # These must outlive the run, whatever becomes of the dict.
        try:
            # This inlines `is_ready`. A place refuses a strided array, and bools are mended below.
            for name, dtype, shape, place in self._inputs:
                array = feed[name]
                if type(array) is not ndarray or array.dtype is not dtype or array.shape != shape:
                    return None
                if isinstance(place, slice):
                    self._scratch[place] = array
                else:
                    place.put(array)
                    borrowed.append(array)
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
        return self._arrange([make() for make in self._output_makers])

    def _add_input(self, name: str, like: Array) -> slice | _LargeTensor | _BoundStrings:
        if like.dtype == STRING:
            return _BoundStrings(self._binding, name, like, False, self._workspace.strings)
        tensor = _LargeTensor(self._binding, name, like, is_output=False)
        if not (place := self._reserve(like.nbytes)):
            return tensor
        tensor.bind(self._view(place, like))
        if like.dtype == BOOL:
            self._preparations.append(partial(_normalise_bools, self._scratch, place))
        return place

    def _add_output(self, name: str, like: Array) -> Callable[[], Array]:
        """Bind an output, and give what makes the caller's array of it after a run."""
        if like.dtype == STRING:
            strings = _BoundStrings(self._binding, name, like, True, self._workspace.strings)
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
        return ndarray(like.shape, like.dtype, self._scratch, place.start)


def _normalise_bools(scratch: mmap, place: slice) -> None:
    scratch[place] = scratch[place].translate(_TRUE_IS_ONE)
