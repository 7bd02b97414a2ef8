"""How to run one set of input names for one set of output names."""

from collections.abc import Mapping
from time import perf_counter
from typing import Any

from ort_cffi.capture.runs import CapturedGeneralRun
from ort_cffi.errors import InputError, RunError
from ort_cffi.loading.loaded_model import LoadedModel
from ort_cffi.native.cancellable import CancellableRun
from ort_cffi.running import feeds
from ort_cffi.running.fixed_shape_run import FixedShapeRun
from ort_cffi.running.general_run import GeneralRun
from ort_cffi.running.output_readers import Convert
from ort_cffi.running.outputs import Outputs, arrangement
from ort_cffi.running.shape_cache import ShapeCache, may_guess
from ort_cffi.values.value import to_python


class Plan:
    """Runs through a `GeneralRun`, or a `FixedShapeRun` for shapes that recur. For one thread.

    `varying` is for the `ShapeCache`, and without it there is none. `state` is for the `GeneralRun`.
    A plan whose run has raised must be dropped, with whatever that left in it.
    """

    def __init__(
        self,
        model: LoadedModel,
        feed: Mapping[str, object],
        wanted: list[str] | None,
        convert: Convert = to_python,
        varying: set[tuple[str, ...]] | None = None,
        state: Mapping[str, str] = {},
    ) -> None:
        names = tuple(model.output_types if wanted is None else wanted)
        if feeds.name_problems(model, [*feed, *state.values()]):
            raise feeds.explain(model, feed, InputError(""), state.values())
        feeds.check_output_names(model, [*names, *state])
        self._model, self._state = model, state
        self.input_names, self.wanted, self.convert = set(feed), wanted, convert
        # Unless a feed may hold None, or the caller wants values, `Session.run` may pass it on as it is.
        self._is_direct = convert is to_python and model.optional.isdisjoint(feed)
        self._by_position = feeds.positional_names(model, feed)

        finishers = {
            name: zip_map.rows if convert is to_python else zip_map.value
            for name, zip_map in model.zip_maps.items()
        }
        fetched, self._arrange = arrangement(names, finishers)
        kind = CapturedGeneralRun if model.capturing_provider else GeneralRun
        self.general = kind(model, list(feed), fetched, convert, state)
        self._call = CancellableRun()
        self._shapes = None
        if varying is not None and may_guess(model, list(feed), fetched):
            self._shapes = ShapeCache(model, list(feed), fetched, self._arrange, varying)
        self._last_fixed: FixedShapeRun | None = None
        # The run that took the last two feeds as they came, and will probably take the next.
        self.shortcut: FixedShapeRun | None = None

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

    def run(self, feed: Mapping[str, object], call: CancellableRun | None = None) -> Outputs:
        """Run, with the plan's own call unless a `RunControl` lends one."""
        # A wrong guess must go unlogged, which a call with the user's settings cannot promise.
        shapes = self._shapes if call is None or call.quiet_options else None
        try:
            if shapes and shapes.runs_to_skip:
                shapes.runs_to_skip -= 1
            elif shapes:
                fixed = shapes.find(feed)
                if fixed and (outputs := fixed.run(feed, call)):
                    self.shortcut = fixed if fixed is self._last_fixed and self._is_direct else None
                    self._last_fixed = fixed
                    return outputs
                self.shortcut = None
                return self._convert_and_run(shapes, feed, call)
            return self._arrange(self.general.run(feed, call or self._call))
        except (InputError, RunError) as error:
            explained = feeds.explain(self._model, feed, error, self._state.values())
            raise explained from error.__cause__

    def _convert_and_run(
        self, shapes: ShapeCache, feed: Mapping[str, object], call: CancellableRun | None
    ) -> Outputs:
        arrays = self.general.convert(feed)
        fixed = None if arrays is feed else shapes.find(arrays)
        if fixed and (outputs := fixed.run(arrays, call)):
            return outputs
        start = perf_counter()
        results = self.general.run(arrays, call or self._call)
        if not shapes.learn(arrays, results, perf_counter() - start):
            self._shapes = self._last_fixed = None
        return self._arrange(results)
