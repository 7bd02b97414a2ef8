"""Which input shapes get a `FixedShapeRun`."""

from collections import Counter
from collections.abc import Mapping, Sequence
from operator import attrgetter
from typing import Any

from numpy import ndarray

from ort_cffi.loading.loaded_model import LoadedModel
from ort_cffi.running.fixed_shape_run import FixedShapeRun, Workspace
from ort_cffi.running.outputs import Arrange
from ort_cffi.types.dtypes import STRING, Array, Shape
from ort_cffi.types.value_types import TensorType, Type, plain_dtype

# A right guess saves about a microsecond a tensor, and a wrong one computes the run twice. So only
# runs that take no longer than this are guessed at.
_SHORT_RUN_SECONDS, _SECONDS_A_TENSOR = 200e-6, 10e-6
# The runtime's arena serves larger outputs without the page faults of fresh memory.
_MOST_OUTPUT_BYTES = 4 * 1024 * 1024
# A fixed-shape run keeps its strings, so each tensor of them counts as several.
_MOST_STRINGS, _STRING_WEIGHT = 4096, 16
_MOST_TENSORS, _MOST_SHAPES = 8192, 1024
_FIRST_PATIENCE = 8

_shape_of = attrgetter("shape")


def may_guess(model: LoadedModel, inputs: Sequence[str], outputs: Sequence[str]) -> bool:
    types = [model.input_types[name] for name in inputs]
    types += [model.fetchable_types[name] for name in outputs]
    return (
        model.cpu_only  # A device would copy the inputs once, as they are bound.
        and bool(inputs)
        and all(map(_can_be_kept, types))
        # The runtime would leave unwritten the place of an output that is also an input.
        and model.input_types.keys().isdisjoint(outputs)
    )


class ShapeCache:
    """Counts the runs of each set of input shapes, and keeps a fixed-shape run for those that recur.

    `varying` is shared by a session's plans. It has each set of outputs whose shapes have turned out
    not to follow from those of the inputs.
    """

    def __init__(
        self,
        model: LoadedModel,
        inputs: Sequence[str],
        outputs: tuple[str, ...],
        arrange: Arrange,
        varying: set[tuple[str, ...]],
    ) -> None:
        self._model, self._inputs, self._outputs = model, inputs, outputs
        self._arrange, self._varying = arrange, varying
        self._longest_run = _SHORT_RUN_SECONDS + _SECONDS_A_TENSOR * (len(inputs) + len(outputs))
        self._patience = _FIRST_PATIENCE
        self._forget()

    def find(self, feed: Mapping[str, Any]) -> FixedShapeRun | None:
        """The run that is likely to fit. It turns down a feed that it does not."""
        first = feed[self._inputs[0]]
        candidates = self._runs.get(first.shape) if type(first) is ndarray else None
        if not candidates:
            return None
        # The first input's shape usually tells them all, and is much quicker to look at.
        if len(candidates) == 1:
            (found,) = candidates.values()
        elif (shapes := self._shapes(feed)) in candidates:
            found = candidates[shapes]
        else:
            return None
        return None if found.has_failed else found

    def learn(self, inputs: Mapping[str, Any], results: list[Any], seconds: float) -> bool:
        """Note a general run that succeeded. False means that this cache is of no more use."""
        if self._workspace and self._workspace.strings.bytes_left < 0:
            self._forget()
        shapes = self._shapes(inputs)
        earlier = self._runs.get(shapes[0], {}).get(shapes)
        if earlier and earlier.has_failed:
            self._varying.add(self._outputs)
            return False
        if earlier or seconds > self._longest_run:
            return True
        if len(self._sightings) >= 4 * _MOST_SHAPES:
            self._sightings.clear()
            return bool(self._runs)  # If none of so many shapes has recurred, none will.
        self._sightings[shapes] += 1
        if self._sightings[shapes] != self._patience:
            return True
        if self._outputs in self._varying or not self._model.is_repeatable():
            return False
        if self._is_worth_keeping([*inputs.values()], results):
            self._keep(shapes, inputs, results)
        return True

    def _shapes(self, feed: Mapping[str, object]) -> tuple[Shape, ...]:
        try:
            return tuple(map(_shape_of, map(feed.__getitem__, self._inputs)))
        except AttributeError:  # One of them has yet to be converted.
            return ()

    def _forget(self) -> None:
        self._sightings: Counter[tuple[Shape, ...]] = Counter()
        # By the shape of the first input, and then by the shapes of all.
        self._runs: dict[Shape, dict[tuple[Shape, ...], FixedShapeRun]] = {}
        self._run_count = 0
        self._workspace: Workspace | None = None

    def _is_worth_keeping(self, inputs: list[Array], results: list[Array]) -> bool:
        arrays = inputs + results
        declared = [self._model.fetchable_types[name] for name in self._outputs]
        return (
            all(type(array) is ndarray for array in arrays)
            and sum(array.nbytes for array in results) <= _MOST_OUTPUT_BYTES
            and sum(array.size for array in arrays if array.dtype == STRING) <= _MOST_STRINGS
            # The runtime holds a bound output to its declared shape, which may be wrong.
            and all(
                isinstance(kind, TensorType) and kind.admits(array.shape)
                for kind, array in zip(declared, results, strict=True)
            )
        )

    def _keep(
        self, shapes: tuple[Shape, ...], inputs: Mapping[str, Array], results: list[Array]
    ) -> None:
        arrays = *inputs.values(), *results
        weight = sum(_STRING_WEIGHT if array.dtype == STRING else 1 for array in arrays)
        if self._run_count >= min(_MOST_SHAPES, _MOST_TENSORS / weight):
            # Start again, and more slowly, so that too many shapes cannot make us churn.
            self._forget()
            self._patience *= 4
        self._workspace = self._workspace or Workspace(self._arrange)
        outputs = dict(zip(self._outputs, results, strict=True))
        run = FixedShapeRun(self._model, inputs, outputs, self._workspace)
        self._runs.setdefault(shapes[0], {})[shapes] = run
        self._run_count += 1


def _can_be_kept(declared: Type) -> bool:
    is_text = type(declared) is TensorType and declared.dtype is STRING
    return is_text or plain_dtype(declared) is not None
