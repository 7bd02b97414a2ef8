"""Making a state, and getting from one to the next. A stream only holds the latest."""

from collections.abc import Collection, Iterator, Mapping

import numpy as np

from ort_cffi.errors import InputError, listing, unknown
from ort_cffi.native.cancellable import CancellableRun
from ort_cffi.running import feeds
from ort_cffi.running.outputs import Outputs, make_outputs
from ort_cffi.running.plan import Plan
from ort_cffi.running.runner import Runner
from ort_cffi.streams import names
from ort_cffi.streams.state import State, StateLayout
from ort_cffi.streams.tensors import host_array
from ort_cffi.types.arguments import as_dict
from ort_cffi.types.dtypes import Array
from ort_cffi.values.tensor import Tensor


class Stepper:
    """Carries any state. A stream shares it with its branches, so it serves many threads."""

    def __init__(self, runner: Runner, pairs: Mapping[str, str], dims: Mapping[str, int]) -> None:
        self.runner, self.model, self.pairs, self._dims = runner, runner.model, pairs, dims
        model = self.model
        self.inputs = dict.fromkeys(pairs.values()).keys()
        self.fed = [name for name in model.input_names if name not in self.inputs]
        self.usual_outputs = [name for name in model.output_types if name not in pairs] or [*pairs]
        self.layout = StateLayout(model, pairs)
        self.is_in_place = False
        self.batches: dict[str, names.BatchSource] = {}
        # The axis along which each cache grows.
        self.caches: dict[str, int] = {}
        for name in self.inputs:
            if batch := names.batch_source(model, name, self.fed):
                self.batches[name] = batch
            if (axis := names.length_axis(model, name, batch, dims)) is not None:
                self.caches[name] = axis
        self._idle: list[tuple[list[str], Plan]] = []

    def start(self, initial: Mapping[str, object] | Outputs) -> State:
        """The first state. `initial` may be what another model has made of a decoder's prompt."""
        inputs, outputs = self.model.input_types, self.model.output_types
        initial = dict(initial.items()) if isinstance(initial, Outputs) else initial
        given = as_dict("A stream's state", initial, lambda _, value: value)
        if pairs := names.cache_pairs(given, inputs):
            caches = {name: given.pop(output) for output, name in pairs.items()}
            given = caches | {name: value for name, value in given.items() if name not in outputs}
        blanks = {
            name: names.blank(self.model, name, self._dims, self._first_sizes(name))
            for name in self.inputs
            if name not in given
        }
        return self.make({**blanks, **given})

    def make(self, values: Mapping[str, object], previous: State | None = None) -> State:
        """A state of copies of these values, to take the place of `previous`."""
        self._check_names(values, self.inputs)
        state = self.layout.make(values)
        state.lacks_rows = bool(self._without_rows(state))
        return state

    def read(self, state: State, wanted: Collection[str] | None = None) -> dict[str, object]:
        """Copies of the values of these inputs, or of all that `make` would need."""
        wanted = self.inputs if wanted is None else wanted
        return {name: self.layout.read(state, name) for name in wanted}

    def reordered(self, state: State, rows: Array, axis: int | None) -> State:
        return self.layout.picked(state, rows, self._batch_axes(axis))

    def length(self, state: State) -> int:
        if not self.caches:
            raise InputError(f"None of the states {listing(self.inputs)} is a cache that grows.")
        return max(self.lengths(state))

    def lengths(self, state: State) -> Iterator[int]:
        """The size of each cache's tensor, along the axis on which it grows."""
        for name, axis in self.caches.items():
            shape = self.layout.shape(state, name)
            yield shape[axis] if shape else 0

    def rewound(self, state: State, count: int) -> State:
        length = self.length(state)
        if others := [name for name in self.inputs if name not in self.caches]:
            raise InputError(
                f"State {others[0]!r} is not a cache that grows, so it cannot be rewound. "
                "Keep a branch from copy.copy() instead."
            )
        if len(lengths := set(self.lengths(state))) > 1:
            raise InputError(f"Caches of different lengths, {sorted(lengths)}, cannot be rewound.")
        if count > length:
            raise InputError(f"The cache holds {length} positions, so it cannot drop {count}.")
        return self._shortened(state, length - count) if count else state

    def step(
        self,
        state: State,
        feed: Mapping[str, object],
        wanted: list[str],
        call: CancellableRun | None,
    ) -> tuple[Outputs, State]:
        """Run once, and give the outputs and the next state."""
        layout = self.layout
        if state.lacks_rows:
            state = self.with_rows(state, feed)
        if state.others:
            feed = {**feed, **state.others}
        # A plan is taken out while it runs, and put back only after a step that succeeds.
        try:
            planned, plan = self._idle.pop()
        except IndexError:
            planned = None
        if planned != wanted or plan.input_names != feed.keys():
            in_place = len(layout.tensors) if self.is_in_place else 0
            plan = self.runner.plan_steps(feed, self.fetched(wanted), layout.tensors, in_place)
        results = plan.step(feed, state.tensors, call)
        if state.is_shared or layout.others:
            tensors = state.tensors if self.is_in_place else layout.new_array()
            state = State(tensors, layout.others_in(results), is_shared=False)
        plan.take_state(state.tensors)
        self._idle.append((wanted, plan))
        if plan.wanted == wanted and not layout.others:
            return results, state
        return self.with_state_outputs(wanted, results, state), state

    def with_rows(self, state: State, feed: Mapping[str, object]) -> State:
        """The state with zeros for the values that have no rows, as many as the feed has."""
        without_rows = self._without_rows(state)
        values = {name: self.layout.read(state, name) for name in self.inputs - without_rows}
        for name in without_rows:
            axis, fed_name, fed_axis = self.batches[name]
            try:
                rows = host_array(self.model, fed_name, feed[fed_name]).shape[fed_axis]
            except InputError, LookupError:
                cause = InputError(f"Input {fed_name!r} has to show the batch size.")
                raise feeds.explain(self.model, feed, cause, self.inputs) from None
            sizes = dict(enumerate(self.layout.shape(state, name) or ())) | {axis: rows}
            values[name] = names.blank(self.model, name, {}, sizes)
        return self.layout.make(values)

    def with_state_outputs(
        self, wanted: list[str], results: Collection[object], state: State
    ) -> Outputs:
        """The outputs that are wanted, given those of them that are not state, in order."""
        fetched, values = iter(results), []
        for output in wanted:
            if name := self.pairs.get(output):
                value = self.read(state, [name])[name]
                values.append(value.to_python() if isinstance(value, Tensor) else value)
            else:
                values.append(next(fetched))
        return make_outputs(tuple(wanted), values)

    def fetched(self, wanted: list[str]) -> list[str]:
        """What a run is asked for. State is fetched once, last, and copied if it is wanted."""
        return [*(name for name in wanted if name not in self.pairs), *self.layout.others]

    def _shortened(self, state: State, length: int) -> State:
        return self.layout.picked(state, np.arange(length, dtype=np.int32), self.caches)

    def _first_sizes(self, name: str) -> dict[int, int]:
        """The sizes of a blank, by axis, where `dims` gives none. It has no rows and no length."""
        sizes = {self.batches[name].axis: 0} if name in self.batches else {}
        return sizes | ({self.caches[name]: 0} if name in self.caches else {})

    def _without_rows(self, state: State) -> list[str]:
        return [
            name
            for name, batch in self.batches.items()
            if (shape := self.layout.shape(state, name)) and not shape[batch.axis]
        ]

    def _batch_axes(self, axis: int | None) -> dict[str, int]:
        if axis is not None:
            return dict.fromkeys(self.inputs, axis)
        known = {name: batch.axis for name, batch in self.batches.items()}
        unsure = [name for name in self.inputs if name not in known]
        return known | {name: names.batch_axis(self.model, name, self.fed) for name in unsure}

    def _check_names(self, values: Collection[str], allowed: Collection[str]) -> None:
        if strangers := [name for name in values if name not in allowed]:
            raise InputError(unknown("state input", strangers[0], allowed))
        if missing := [name for name in self.inputs if name not in values]:
            raise InputError(f"The new state lacks {listing(missing)}.")
