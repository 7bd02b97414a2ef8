"""How to run one set of input names for one set of output names."""

from collections.abc import Mapping
from typing import Any

from ort_cffi.errors import InputError, RunError
from ort_cffi.loading.model import Model
from ort_cffi.native.flights import Flight
from ort_cffi.running import feeds
from ort_cffi.running.arrangement import arrangement
from ort_cffi.running.bets import Bets, may_bet
from ort_cffi.running.call import Call, Reader
from ort_cffi.running.outputs import Outputs
from ort_cffi.running.replay import Replay
from ort_cffi.running.supervision import Supervision, new_flight
from ort_cffi.values.value import to_python


class Plan:
    """Runs through a `Call`, or through a `Replay` for shapes that recur. For one thread."""

    def __init__(
        self,
        model: Model,
        feed: Mapping[str, Any],
        wanted: list[str] | None,
        read: Reader = to_python,
        carried: Mapping[str, str] = {},
    ) -> None:
        names = tuple(model.output_types if wanted is None else wanted)
        if feeds.name_problems(model, [*feed, *carried.values()]):
            raise feeds.explain(model, feed, InputError(""), carried.values())
        feeds.check_output_names(model, names)
        if not names:
            raise InputError("Ask for at least one output, or give None for all of them.")
        self._model, self._carried = model, carried
        self.input_names, self.wanted, self.read = set(feed), wanted, read
        # A dict is ready for `run`, unless it may hold None, or the caller wants values.
        self.ready_feed = dict if read is to_python and model.optional.isdisjoint(feed) else None

        finishers = {
            name: each.rows if read is to_python else each.value
            for name, each in model.zip_maps.items()
        }
        fetched, self._arrange = arrangement(names, finishers)
        self.call = Call(model, list(feed), fetched, read, carried)
        self._flight = new_flight(model.is_repeatable)
        self._bets = None
        if not carried and may_bet(model, self.call.inputs, fetched):
            self._bets = Bets(model, self.call.inputs, fetched, self._arrange)
        self._last_replay: Replay | None = None
        # The replay that took the last two feeds as they came, and will probably take the next.
        self.shortcut: Replay | None = None

    def run(self, feed: dict[str, Any], flight: Flight | None = None) -> Outputs:
        """A given `flight` has the caller's settings, which rules out a replay."""
        bets = None if flight else self._bets
        replay = bets and bets.guess(feed)
        if replay and (outputs := replay.run(feed)):
            self.shortcut = (
                replay if replay is self._last_replay and self.read is to_python else None
            )
            self._last_replay = replay
            return outputs
        self.shortcut = None
        try:
            return self._convert_and_run(feed, bets, flight or self._flight)
        except (InputError, RunError) as error:
            raise feeds.explain(
                self._model, feed, error, self._carried.values()
            ) from error.__cause__

    def supervise(self, feed: dict[str, Any], supervision: Supervision) -> Outputs:
        flight = supervision.own_flight(self._model.is_repeatable)
        own_flights = (self._flight, self._bets.flight) if self._bets else (self._flight,)
        try:
            supervision.begin((flight,) if flight else own_flights)
            return self.run(feed, flight)
        finally:
            supervision.end()

    def _convert_and_run(self, feed: dict[str, Any], bets: Bets | None, flight: Flight) -> Outputs:
        arrays, shapes = self.call.gather(feed)
        if not bets:
            return self._arrange(self.call.run(arrays, shapes, flight))
        if (outputs := bets.replay(shapes, arrays)) is not None:
            return outputs
        results = self.call.run(arrays, shapes, flight)
        if not bets.learn(shapes, arrays, results):
            self._bets = None
        return self._arrange(results)
