"""How to run one set of input names for one set of output names."""

from collections.abc import Mapping
from copy import deepcopy
from typing import Any

from ort_cffi.errors import InputError, RunError
from ort_cffi.loading.model import Model
from ort_cffi.native.flights import Flight
from ort_cffi.running import feeds
from ort_cffi.running.bets import Bets, may_bet
from ort_cffi.running.call import Call, Reader
from ort_cffi.running.outputs import Outputs, outputs_class
from ort_cffi.running.replay import Replay
from ort_cffi.running.supervision import Supervision, new_flight
from ort_cffi.values.value import to_python


class Plan:
    """Runs through a `Call`, or through a `Replay` for shapes that recur. For one thread."""

    def __init__(
        self,
        model: Model,
        feed: Mapping[str, Any],
        outputs: list[str] | None,
        read: Reader = to_python,
        carried: Mapping[str, str] = {},
    ) -> None:
        self._model = model
        self._carried = carried
        names = tuple(model.output_types if outputs is None else outputs)
        if feeds.name_problems(model, [*feed, *carried.values()]):
            raise feeds.explain(model, feed, InputError(""), carried.values())
        feeds.check_output_names(model, names)
        if not names and not carried:
            raise InputError("Ask for at least one output, or give None for all of them.")
        self.input_names, self.wanted, self.read = set(feed), outputs, read
        # A dict is ready for `run`, unless it may hold None, or the caller wants values.
        self.ready_feed = dict if read is to_python and model.optional.isdisjoint(feed) else None
        self._outputs_class = outputs_class(names)

        # Each output is fetched once, and a ZipMap's by way of its scores.
        zip_maps = model.zip_maps if read is to_python else {}
        sources = [zip_maps[name].scores if name in zip_maps else name for name in names]
        positions = {name: position for position, name in enumerate(dict.fromkeys(sources))}
        self._fetched = tuple(positions)
        steps = [
            (positions[source], zip_maps.get(name))
            for name, source in zip(names, sources, strict=True)
        ]
        self._arrangement = None if self._fetched == names else steps

        self.call = Call(model, list(feed), self._fetched, read, carried)
        self._flight = new_flight(model.is_repeatable)
        bets_apply = read is to_python and not carried and may_bet(model, list(feed), self._fetched)
        self._bets = Bets(model) if bets_apply else None
        self._flights = (self._flight, self._bets.flight) if self._bets else (self._flight,)
        self._last_replay: Replay | None = None
        # The replay of the last two runs, if it gives the outputs just as they were asked for.
        self.shortcut: Replay | None = None

    def run(self, feed: dict[str, Any], flight: Flight | None = None) -> Outputs:
        """A given `flight` has the caller's settings, which rules out a replay."""
        bets = None if flight else self._bets
        try:
            arrays, shapes = self.call.gather(feed)
            replay = bets.replays.get(shapes) if bets else None
            results: Any = None
            if replay and not replay.failed:
                results = replay.run(
                    dict(zip(self.call.inputs, arrays, strict=False))
                    if self.call.converted
                    else feed
                )
            if results is None:
                self.shortcut = None
                results = self.call.run(arrays, shapes, flight or self._flight)
                if replay and replay.failed:
                    self._model.lost_bets.add(self._fetched)
                    self._bets = None
                elif bets and bets.is_due(shapes) and self._fetched not in self._model.lost_bets:
                    inputs = dict(zip(self.call.inputs, arrays, strict=True))
                    bets.place(shapes, inputs, dict(zip(self._fetched, results, strict=True)))
            elif self._arrangement is None:
                is_habit = replay is self._last_replay and not self.call.converted
                self.shortcut = replay if is_habit else None
                self._last_replay = replay
                return results  # type: ignore[no-any-return]
        except (InputError, RunError) as error:
            raise feeds.explain(
                self._model, feed, error, self._carried.values()
            ) from error.__cause__
        return self._outputs_class(self._arrange(list(results)) if self._arrangement else results)

    def supervise(self, feed: dict[str, Any], supervision: Supervision) -> Outputs:
        flight = supervision.own_flight(self._model.is_repeatable)
        try:
            supervision.begin((flight,) if flight else self._flights)
            return self.run(feed, flight)
        finally:
            supervision.end()

    def _arrange(self, fetched: list[Any]) -> list[Any]:
        results, given = [], set()
        for position, zip_map in self._arrangement or ():
            if zip_map:
                results.append(zip_map.rows(fetched[position]))
            else:
                results.append(
                    deepcopy(fetched[position]) if position in given else fetched[position]
                )
                given.add(position)
        return results
