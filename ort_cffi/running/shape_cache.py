"""Which input shapes get a `FixedShapeRun`."""

import mmap
from collections.abc import Mapping, Sequence
from typing import Any

from numpy import ndarray

from ort_cffi.loading.loaded_model import LoadedModel
from ort_cffi.native import check, lib
from ort_cffi.running.arrangement import Arrange
from ort_cffi.running.bound_strings import StringBudget
from ort_cffi.running.control import new_flight
from ort_cffi.running.fixed_shape_run import FixedShapeRun
from ort_cffi.types.dtypes import STRING, Array
from ort_cffi.types.value_types import TensorType, Type, plain_dtype

Shapes = tuple[tuple[int, ...], ...]

_SLAB_SIZE = 1024 * 1024
# The runtime's arena serves larger outputs without the page faults of fresh memory.
_MOST_OUTPUT_BYTES = 4 * 1024 * 1024
# A replay keeps its strings, so each tensor of them counts as several.
_MOST_STRINGS, _STRING_WEIGHT = 4096, 16
_MOST_TENSORS, _MOST_SHAPES = 8192, 1024
_FIRST_PATIENCE = 8
_SKIPPED_RUNS = 66  # One run in 67 is counted: a prime, so as not to keep step with a cycle.
_LITTLE, _QUICK_SECONDS = 4096, 500e-6


def may_bet(model: LoadedModel, inputs: Sequence[str], outputs: tuple[str, ...]) -> bool:
    types = [model.input_types[name] for name in inputs]
    types += [model.fetchable_types[name] for name in outputs]
    return (
        model.cpu_only  # A device would copy the inputs once, as they are bound.
        and bool(inputs)
        and outputs not in model.lost_bets
        and all(map(_is_replayable, types))
        # The runtime would leave such an output's place unwritten.
        and model.input_types.keys().isdisjoint(outputs)
    )


class ShapeCache:
    """Counts the runs of each set of input shapes, and keeps a replay for those that recur.

    `inputs` is as `GeneralRun.convert` gives it, and `shapes` has the shape of each.
    """

    def __init__(
        self, model: LoadedModel, inputs: Sequence[str], outputs: tuple[str, ...], arrange: Arrange
    ) -> None:
        self._model, self._inputs, self._outputs, self._arrange = model, inputs, outputs, arrange
        self._sightings: dict[Shapes, int] = {}
        self._replays: dict[Shapes, FixedShapeRun] = {}
        self._by_first_shape: dict[tuple[int, ...], FixedShapeRun] = {}
        self._patience = _FIRST_PATIENCE
        # While no shapes recur, counting every run would only slow it, so a sample has to do.
        self.runs_to_skip = 0
        self._slab: mmap.mmap | None = None
        self._text_budget = StringBudget()
        self.flight = new_flight(model.is_repeatable)
        check(
            lib.RunOptionsSetRunLogSeverityLevel(self.flight.pointer, lib.ORT_LOGGING_LEVEL_FATAL)
        )

    def guess(self, feed: Mapping[str, Any]) -> FixedShapeRun | None:
        """One shape usually tells them all, and a replay turns down a feed that it does not fit."""
        first = feed[self._inputs[0]]
        replay = self._by_first_shape.get(first.shape) if type(first) is ndarray else None
        return None if replay is None or replay.failed else replay

    def find(self, shapes: Shapes) -> FixedShapeRun | None:
        replay = self._replays.get(shapes)
        if replay is None or replay.failed:
            return None
        self._by_first_shape[shapes[0]] = replay
        return replay

    def learn(
        self, shapes: Shapes, inputs: dict[str, Any], results: list[Array], seconds: float
    ) -> bool:
        """Note an ordinary run that succeeded. False means that a bet is lost, and all are off."""
        self._text_budget.settle()  # A replay may have taken some text before turning the feed down.
        if shapes in self._replays and self._replays[shapes].failed:
            self._model.lost_bets.add(self._outputs)
            return False
        if len(self._sightings) > _MOST_SHAPES and not self._replays:
            self.runs_to_skip = _SKIPPED_RUNS
        if len(self._sightings) >= 4 * _MOST_SHAPES:
            self._sightings.clear()
        self._sightings[shapes] = count = self._sightings.get(shapes, 0) + 1
        if count != self._patience:
            return True
        if self._outputs in self._model.lost_bets or not self._model.is_repeatable():
            return False
        if self._is_good_bet([*inputs.values()], results):
            replay = self._place(shapes, inputs, results)
            if seconds < _QUICK_SECONDS and self._has_small_steady_cost(inputs):
                replay.keep_the_gil_if_brief(inputs)
        return True

    def _is_good_bet(self, arrays: list[Any], results: list[Array]) -> bool:
        declared: Any = [self._model.fetchable_types[name] for name in self._outputs]
        every = arrays + results
        return (
            all(type(array) is ndarray for array in every)
            and sum(array.nbytes for array in results) <= _MOST_OUTPUT_BYTES
            and sum(array.size for array in every if array.dtype == STRING) <= _MOST_STRINGS
            and all(kind.admits(array.shape) for kind, array in zip(declared, results, strict=True))
        )

    def _place(
        self, shapes: Shapes, inputs: dict[str, Array], results: list[Array]
    ) -> FixedShapeRun:
        arrays = *inputs.values(), *results
        weight = sum(_STRING_WEIGHT if array.dtype == STRING else 1 for array in arrays)
        if len(self._replays) >= min(_MOST_SHAPES, _MOST_TENSORS / weight):
            # Start again, and more slowly, so that too many shapes cannot make us churn.
            self._sightings, self._replays, self._by_first_shape = {}, {}, {}
            self._patience *= 4
        # Private, or a forked child would share it. It takes arrays faster than a numpy view does.
        self._slab = self._slab or mmap.mmap(-1, _SLAB_SIZE, access=mmap.ACCESS_COPY)
        outputs = dict(zip(self._outputs, results, strict=True))
        replay = FixedShapeRun(
            self._model, inputs, outputs, self._arrange, self._slab, self.flight, self._text_budget
        )
        self._replays[shapes], self.runs_to_skip = replay, 0
        return replay

    def _has_small_steady_cost(self, inputs: dict[str, Array]) -> bool:
        """Little data, on which the model takes as long whatever it holds."""
        is_little = all(
            array.dtype != STRING and array.nbytes <= _LITTLE for array in inputs.values()
        )
        return is_little and self._model.has_steady_cost()


def _is_replayable(declared: Type) -> bool:
    is_text = type(declared) is TensorType and declared.dtype is STRING
    return is_text or plain_dtype(declared) is not None
