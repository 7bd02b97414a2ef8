"""The fastest way to run: when shapes recur, keep the runtime's values between runs."""

import time
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from mmap import mmap
from typing import Any

from numpy import ndarray

from ort_cffi.errors import RunError
from ort_cffi.loading.loaded_model import LoadedModel
from ort_cffi.native import create, lib
from ort_cffi.native.calls import holding_the_gil
from ort_cffi.native.cancellable import CancellableCall
from ort_cffi.running.arrangement import Arrange
from ort_cffi.running.bindables import Large, bound_run
from ort_cffi.running.bound_strings import BoundStrings, StringBudget
from ort_cffi.running.outputs import Outputs
from ort_cffi.types.dtypes import BOOL, STRING, Array

# Past this many bytes, binding a tensor anew for each run costs less than copying it.
_WORTH_COPYING = 16 * 1024
_ALIGNMENT = 64
_BRIEF_SECONDS, _TRIALS = 30e-6, 5
_TRUE_IS_ONE = bytes([0] + [1] * 255)
_run_bound = lib.run_bound


class FixedShapeRun:
    """A binding shaped like one run. Small tensors are copied in and out of places in a slab.

    That is a bet that the same input shapes give the same output shapes. If they do not, the run
    fails in silence and is made again the ordinary way, so the model must be repeatable.
    """

    def __init__(
        self,
        model: LoadedModel,
        inputs: Mapping[str, Array],
        outputs: Mapping[str, Array],
        arrange: Arrange,
        slab: mmap,
        flight: CancellableCall,
        text_budget: StringBudget,
    ) -> None:
        self._binding = create(
            lib.CreateIoBinding, model.handle.pointer, needs=(model.handle, slab)
        )
        self._arguments = bound_run(model.handle, flight, self._binding)
        self._try_briefly: Callable[[], int] | None = None
        self._flight = flight
        self._slab = slab
        self._slab_used = 0
        self._preparations: list[Callable[[], None]] = []
        self._text_budget = text_budget
        self._output_makers = [self._add_output(*output) for output in outputs.items()]
        self._only_output = self._output_makers[0] if len(outputs) == 1 else None
        self.failed = False

        slots = {
            name: (like.dtype, like.shape, self._add_input(name, like))
            for name, like in inputs.items()
        }
        has_text = any(like.dtype == STRING for like in (*inputs.values(), *outputs.values()))
        self._arrange = partial(_settle_and_arrange, text_budget, arrange) if has_text else arrange
        self._borrows = any(type(place) is not slice for _, _, place in slots.values())
        self._inputs: Any = _SlabOrElsewhere(slab) if self._borrows else slab
        self._by_name: list[tuple[Any, ...]] = [(name, *slot) for name, slot in slots.items()]
        leading = model.input_names[: len(slots)]
        self._by_position: list[tuple[Any, ...]] = []
        if slots.keys() == set(leading):
            self._by_position = [(position, *slots[name]) for position, name in enumerate(leading)]

    def run(self, feed: Any) -> Outputs | None:
        """The outputs, or None if this feed has to be run the ordinary way."""
        if type(feed) is dict:
            slots = self._by_name
        elif type(feed) is tuple and self._by_position:
            slots = self._by_position
        else:
            return None
        if len(feed) != len(slots):
            return None
        if self._borrows:  # The arrays must outlive the run, whatever becomes of the caller's dict.
            feed = feed.copy() if type(feed) is dict else feed
        try:
            for key, dtype, shape, place in slots:
                array = feed[key]
                if type(array) is not ndarray or array.dtype is not dtype or array.shape != shape:
                    return None
                self._inputs[place] = array
        except (KeyError, ValueError):  # Other names, or an array that needs converting.
            return None
        if self._preparations:
            for prepare in self._preparations:
                prepare()
        # Nothing needs to stop a brief run, so it is a flight only to learn why it fails.
        briefly = self._try_briefly
        if briefly is None or not briefly():
            try:
                self._flight.launch(_run_bound, self._arguments)
            except RunError:
                self.failed = True
                return None
        arrange, make = self._arrange, self._only_output
        if make is not None:
            return arrange((make(),))
        outputs = []
        for make in self._output_makers:  # A comprehension would cost a call on Python 3.11.
            outputs.append(make())
        return arrange(outputs)

    def keep_the_gil_if_brief(self, feed: dict[str, Array]) -> None:
        """Between threads, handing the GIL over takes longer than a very short run."""
        self._try_briefly = holding_the_gil("try_bound", *self._arguments)
        for _ in range(_TRIALS):
            start = time.perf_counter()
            if self.run(feed) and time.perf_counter() - start < _BRIEF_SECONDS:
                return
        self._try_briefly = None

    def _add_input(self, name: str, like: Array) -> Any:
        """A place in the slab, or something that takes each array."""
        if like.dtype == STRING:
            return BoundStrings(
                self._binding, name, like, is_output=False, budget=self._text_budget
            )
        tensor = Large(self._binding.pointer, name, like, is_output=False)
        if not (place := self._reserve(like.nbytes)):
            return tensor
        tensor.bind(ndarray(like.shape, like.dtype, self._slab, place.start))
        if like.dtype == BOOL:
            self._preparations.append(partial(_normalise_bools, self._slab, place))
        return place

    def _add_output(self, name: str, like: Array) -> Callable[[], Array]:
        """What makes the caller's array after a run."""
        if like.dtype == STRING:
            texts = BoundStrings(
                self._binding, name, like, is_output=True, budget=self._text_budget
            )
            self._preparations.append(texts.clear)
            return texts.read
        tensor = Large(self._binding.pointer, name, like, is_output=True)
        if not (place := self._reserve(like.nbytes)):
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


class _SlabOrElsewhere:
    def __init__(self, slab: Any) -> None:
        self._slab = slab

    def __setitem__(self, place: slice | Large | BoundStrings, array: Array) -> None:
        if isinstance(place, slice):
            self._slab[place] = array
        else:
            place.take(array)


def _settle_and_arrange(budget: StringBudget, arrange: Arrange, outputs: Sequence[Any]) -> Outputs:
    budget.settle()
    return arrange(outputs)


def _normalise_bools(slab: mmap, place: slice) -> None:
    slab[place] = slab[place].translate(_TRUE_IS_ONE)
