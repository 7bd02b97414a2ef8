"""Which input shapes get a `Replay`."""

import mmap
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

from ort_cffi.dtypes import STRING, Array
from ort_cffi.loading.model import Model
from ort_cffi.native import check, lib
from ort_cffi.running.call import Converted, plain_dtype
from ort_cffi.running.replay import Replay
from ort_cffi.running.supervision import new_flight
from ort_cffi.types import TensorType, Type

Shapes: TypeAlias = bytes

_SLAB_SIZE = 1024 * 1024
# The runtime's arena serves larger outputs without the page faults of fresh memory.
_MOST_OUTPUT_BYTES = 4 * 1024 * 1024
_MOST_STRINGS, _MOST_TEXT = 1024, 32 * 1024
_MOST_TENSORS = 8192
_MOST_SHAPES = 1024
_FIRST_PATIENCE = 8


def may_bet(model: Model, inputs: Sequence[str], outputs: tuple[str, ...]) -> bool:
    types = [model.input_types[name] for name in inputs]
    types += [model.fetchable_types[name] for name in outputs]
    return (
        model.cpu_only  # A device would copy the inputs once, as they are bound.
        and outputs not in model.lost_bets
        and all(_is_replayable(declared) for declared in types)
        # The runtime would leave such an output's place unwritten.
        and model.input_types.keys().isdisjoint(outputs)
    )


def _is_replayable(declared: Type) -> bool:
    return plain_dtype(declared) is not None or (
        type(declared) is TensorType and declared.dtype is STRING
    )


class Bets:
    """Counts the runs of each set of input shapes, and makes a replay for those that recur."""

    def __init__(self, model: Model) -> None:
        self._model = model
        self._sightings: dict[Shapes, int] = {}
        self._patience = _FIRST_PATIENCE
        self._slab: mmap.mmap | None = None
        self.replays: dict[Shapes, Replay] = {}
        self.flight = new_flight(model.is_repeatable)
        check(
            lib.RunOptionsSetRunLogSeverityLevel(self.flight.pointer, lib.ORT_LOGGING_LEVEL_FATAL)
        )

    def is_due(self, shapes: Shapes) -> bool:
        """Count an ordinary run."""
        if len(self._sightings) >= 4 * _MOST_SHAPES:
            self._sightings.clear()
        self._sightings[shapes] = count = self._sightings.get(shapes, 0) + 1
        return count == self._patience

    def place(
        self, shapes: Shapes, inputs: Mapping[str, Any], outputs: Mapping[str, Array]
    ) -> None:
        """Bet on a run like this one, if the model has told the truth about it."""
        declared: Any = self._model.fetchable_types
        if (
            any(type(array) is Converted for array in inputs.values())
            or sum(array.nbytes for array in outputs.values()) > _MOST_OUTPUT_BYTES
            or _is_much_text([*inputs.values(), *outputs.values()])
            or not all(declared[name].admits(array.shape) for name, array in outputs.items())
            or not self._model.is_repeatable()
        ):
            return
        if len(self.replays) >= min(_MOST_SHAPES, _MOST_TENSORS / (len(inputs) + len(outputs))):
            # Start again, and more slowly, so that too many shapes cannot make us churn.
            self.replays.clear()
            self._sightings.clear()
            self._patience *= 4
        # Private, or a forked child would share it. It takes arrays faster than a numpy view does.
        self._slab = self._slab or mmap.mmap(-1, _SLAB_SIZE, access=mmap.ACCESS_COPY)
        self.replays[shapes] = Replay(self._model, inputs, outputs, self._slab, self.flight)


def _is_much_text(arrays: list[Array]) -> bool:
    """A replay keeps its strings, and gains little if there are many."""
    texts = [array for array in arrays if array.dtype == STRING]
    return (
        sum(array.size for array in texts) > _MOST_STRINGS
        or sum(len(text) for array in texts for text in array.flat) > _MOST_TEXT
    )
