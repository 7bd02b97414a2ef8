"""How to run one set of input names for one set of output names."""

from collections.abc import Mapping, Sequence
from copy import deepcopy
from typing import Any

from ort_cffi.errors import InputError, RunError
from ort_cffi.loading.model import Model
from ort_cffi.native import create, lib
from ort_cffi.native.flights import Flight
from ort_cffi.running import feeds
from ort_cffi.running.call import Call, Reader, plain_dtype
from ort_cffi.running.outputs import outputs_class
from ort_cffi.running.replay import Replay, suits_replay
from ort_cffi.values.value import to_python

_FIRST_PATIENCE = 4
_MOST_PATIENCE = 1024


class Plan:
    """Runs through a `Call`, and through a `Replay` once the shapes repeat. For one thread."""

    def __init__(
        self,
        model: Model,
        feed: Mapping[str, Any],
        outputs: Sequence[str],
        lost_bets: set[tuple[str, ...]],
        read: Reader = to_python,
        carried: Mapping[str, str] = {},
    ) -> None:
        self._model = model
        self._carried = carried
        if feeds.name_problems(model, [*feed, *carried.values()]):
            raise feeds.explain(model, feed, InputError(""), carried.values())
        feeds.check_output_names(model, outputs)
        if not outputs and not carried:
            raise InputError("Ask for at least one output, or give None for all of them.")
        self.outputs = outputs_class(tuple(outputs))
        self.flight = Flight(create(lib.CreateRunOptions), model.is_repeatable)

        # Each output is fetched once, and ZipMap's by way of its scores.
        zip_maps = model.zip_maps if read is to_python else {}
        sources = [zip_maps[name].scores if name in zip_maps else name for name in outputs]
        positions = {name: position for position, name in enumerate(dict.fromkeys(sources))}
        self._fetched = tuple(positions)
        self._arrangement = [
            (positions[source], zip_maps.get(name)) for name, source in zip(outputs, sources, strict=True)
        ] if self._fetched != tuple(outputs) else None
        self.call = Call(model, list(feed), self._fetched, read, carried)

        self._lost_bets = lost_bets
        self._replay: Replay | None = None
        self._streak = 0
        self._patience = _FIRST_PATIENCE
        types = [*map(model.input_types.get, feed), *map(model.fetchable_types.get, self._fetched)]
        self._may_bet = (
            model.cpu_only
            and read is to_python
            and not carried
            and all(declared and plain_dtype(declared) is not None for declared in types)
            # The runtime leaves such an output's buffer unwritten.
            and model.input_types.keys().isdisjoint(self._fetched)
        )

    def run(self, feed: Mapping[str, Any], flight: Flight | None = None) -> list[Any]:
        replay = self._replay
        results = None if replay is None or flight else replay.run(feed)
        if results is None:
            last_shapes = self.call.shapes
            try:
                results = self.call.run(feed, flight or self.flight)
            except (InputError, RunError) as error:
                raise feeds.explain(self._model, feed, error, self._carried.values()) from error.__cause__
            if self.call.shapes != last_shapes and not (replay and replay.failed):
                self._streak = 0
            elif self._may_bet:
                self._reconsider_bet(feed, results)
        return results if self._arrangement is None else self._arrange(results)

    def _reconsider_bet(self, feed: Mapping[str, Any], results: list[Any]) -> None:
        if self._replay and self._replay.failed:
            self._lost_bets.add(self._fetched)
        if self._fetched in self._lost_bets:
            self._replay, self._may_bet = None, False
            return
        self._streak += 1
        if self._streak < self._patience:
            return
        # Waiting longer each time keeps shapes that only nearly repeat from costing much.
        self._streak, self._patience = 0, min(2 * self._patience, _MOST_PATIENCE)
        outputs = dict(zip(self._fetched, results, strict=True))
        if suits_replay([*feed.values(), *results]) and self._as_declared(feed, outputs):
            self._may_bet = self._model.is_repeatable()
            self._replay = Replay(self._model, feed, outputs) if self._may_bet else None

    def _as_declared(self, inputs: Mapping[str, Any], outputs: Mapping[str, Any]) -> bool:
        declared: Any = self._model.input_types | self._model.fetchable_types
        return all(
            array.dtype == declared[name].dtype and declared[name].admits(array.shape)
            for name, array in {**inputs, **outputs}.items()
        )

    def _arrange(self, fetched: list[Any]) -> list[Any]:
        results, given = [], set()
        for position, zip_map in self._arrangement or ():
            if zip_map:
                results.append(zip_map.rows(fetched[position]))
            else:
                results.append(deepcopy(fetched[position]) if position in given else fetched[position])
                given.add(position)
        return results
