"""How to run one set of input names for one set of output names."""

from collections.abc import Mapping
from operator import attrgetter
from time import thread_time
from typing import Any

from ort_cffi.errors import InputError, RunError
from ort_cffi.loading.loaded_model import LoadedModel
from ort_cffi.native.cancellable import CancellableCall
from ort_cffi.running import feeds
from ort_cffi.running.arrangement import arrangement
from ort_cffi.running.control import RunControl, new_flight
from ort_cffi.running.fixed_shape_run import FixedShapeRun
from ort_cffi.running.general_run import GeneralRun
from ort_cffi.running.input_rules import Reader
from ort_cffi.running.outputs import Outputs
from ort_cffi.running.shape_cache import ShapeCache, may_bet
from ort_cffi.values.value import to_python

_shape = attrgetter("shape")


class Plan:
    """Runs through a `GeneralRun`, or through a `FixedShapeRun` for shapes that recur. For one thread."""

    def __init__(
        self,
        model: LoadedModel,
        feed: Mapping[str, Any],
        wanted: list[str] | None,
        read: Reader = to_python,
        carried: Mapping[str, str] = {},
    ) -> None:
        names = tuple(model.output_types if wanted is None else wanted)
        if feeds.name_problems(model, [*feed, *carried.values()]):
            raise feeds.explain(model, feed, InputError(""), carried.values())
        feeds.check_output_names(model, names)
        self._model, self._carried = model, carried
        self.input_names, self.wanted, self.read = set(feed), wanted, read
        # A feed is ready for `run`, unless it may hold None, or the caller wants values.
        self._is_direct = read is to_python and model.optional.isdisjoint(feed)
        leading = model.input_names[: len(feed)]
        self._by_position = leading if self.input_names == set(leading) else []

        finishers = {
            name: each.rows if read is to_python else each.value
            for name, each in model.zip_maps.items()
        }
        fetched, self._arrange = arrangement(names, finishers)
        self.call = GeneralRun(model, list(feed), fetched, read, carried)
        self._flight = new_flight(model.is_repeatable)
        self._bets = None
        if not carried and may_bet(model, self.call.inputs, fetched):
            self._bets = ShapeCache(model, self.call.inputs, fetched, self._arrange)
        self._last_replay: FixedShapeRun | None = None
        # The replay that took the last two feeds as they came, and will probably take the next.
        self.shortcut: FixedShapeRun | None = None
        self._unwatched_runs = 0

    def run_if_it_fits(self, feed: Any) -> Outputs | None:
        """None unless the feed is a dict or a tuple of just this plan's inputs."""
        if type(feed) is tuple and len(feed) == len(self._by_position):
            feed = dict(zip(self._by_position, feed))  # noqa: B905  The keyword is slow.
        if not (self._is_direct and type(feed) is dict and len(feed) == len(self.input_names)):
            return None
        try:
            return self.run(feed)
        except KeyError:  # Comparing the names beforehand would take a twentieth of a small run.
            if feed.keys() == self.input_names:
                raise
            return None

    def run(self, feed: dict[str, Any], flight: CancellableCall | None = None) -> Outputs:
        """A given `flight` has the caller's settings, which rules out a replay."""
        bets = None if flight else self._bets
        if self._unwatched_runs:
            self._unwatched_runs -= 1
            bets = None
        elif bets and (replay := bets.guess(feed)) and (outputs := replay.run(feed)):
            self.shortcut = replay if replay is self._last_replay and self._is_direct else None
            self._last_replay = replay
            return outputs
        self.shortcut = None
        try:
            if bets:
                return self._run_and_learn(bets, self.call.convert(feed))
            return self._arrange(self.call.run(feed, flight or self._flight))
        except (InputError, RunError) as error:
            raise feeds.explain(
                self._model, feed, error, self._carried.values()
            ) from error.__cause__

    def supervise(self, feed: dict[str, Any], supervision: RunControl) -> Outputs:
        flight = supervision.own_flight(self._model.is_repeatable)
        own_flights = (self._flight, self._bets.flight) if self._bets else (self._flight,)
        try:
            supervision.begin((flight,) if flight else own_flights)
            return self.run(feed, flight)
        finally:
            supervision.end()

    def _run_and_learn(self, bets: ShapeCache, feed: dict[str, Any]) -> Outputs:
        shapes = tuple(map(_shape, feed.values()))
        if (replay := bets.find(shapes)) and (outputs := replay.run(feed)):
            return outputs
        start = thread_time()  # Which leaves out any wait for the GIL.
        results = self.call.run(feed, self._flight)
        if not bets.learn(shapes, feed, results, thread_time() - start):
            self._bets = None
        self._unwatched_runs = bets.runs_to_skip
        return self._arrange(results)
