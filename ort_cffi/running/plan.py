"""How to run one set of input names for one set of output names."""

from collections.abc import Mapping
from time import perf_counter

from ort_cffi.errors import InputError, RunError
from ort_cffi.loading.loaded_model import LoadedModel
from ort_cffi.native.cancellable import CancellableRun
from ort_cffi.running import feeds
from ort_cffi.running.conversions import Convert
from ort_cffi.running.fixed_shape_run import FixedShapeRun
from ort_cffi.running.general_run import GeneralRun
from ort_cffi.running.outputs import Outputs, arrangement
from ort_cffi.running.shape_cache import ShapeCache, may_guess
from ort_cffi.values.output_buffer import ValueArray
from ort_cffi.values.value import to_python


class Plan:
    """Runs through a `GeneralRun`, or a `FixedShapeRun` for shapes that recur. For one thread.

    `varying` is for the `ShapeCache`, and without it there is none. `state` and `in_place` are for
    the `GeneralRun`. A plan whose run has raised must be dropped, with whatever that left in it.
    """

    def __init__(
        self,
        model: LoadedModel,
        feed: Mapping[str, object],
        wanted: list[str] | None,
        general_run: type[GeneralRun],
        convert: Convert = to_python,
        varying: set[tuple[str, ...]] | None = None,
        state: Mapping[str, str] = {},
        in_place: int = 0,
    ) -> None:
        names = tuple(model.output_types if wanted is None else wanted)
        if feeds.name_problems(model, [*feed, *state.values()]):
            raise feeds.explain(model, feed, InputError(""), state.values())
        feeds.check_output_names(model, [*names, *state])
        self._model, self._state = model, state
        self.input_names, self.wanted, self.convert = dict.fromkeys(feed).keys(), wanted, convert

        finishers = {
            name: zip_map.rows if convert is to_python else zip_map.value
            for name, zip_map in model.zip_maps.items()
        }
        fetched, self._arrange = arrangement(names, finishers)
        self._general = general_run(model, list(feed), fetched, convert, state, in_place)
        self.take_state = self._general.take_state
        self._call = CancellableRun()
        self._shapes = None
        if varying is not None and may_guess(model, list(feed), fetched):
            self._shapes = ShapeCache(model, list(feed), fetched, self._arrange, varying)
        self._last_fixed: FixedShapeRun | None = None
        # The run that took the last two feeds as they came, and will probably take the next.
        self.usual: FixedShapeRun | None = None

    def fits(self, feed: dict[str, object], wanted: list[str] | None, convert: Convert) -> bool:
        return self.convert is convert and self.wanted == wanted and self.input_names == feed.keys()

    def run(self, feed: dict[str, object], call: CancellableRun | None) -> Outputs:
        """Run, with the plan's own call unless a `RunControl` lends one."""
        try:
            if self._shapes and (call is None or call.quiet_options):
                return self._run_by_shapes(self._shapes, feed, call)
            return self._arrange(self._general.run(feed, call or self._call))
        except (InputError, RunError) as error:
            raise feeds.explain(self._model, feed, error) from error.__cause__

    def step(
        self, feed: Mapping[str, object], state: ValueArray, call: CancellableRun | None
    ) -> Outputs:
        """Run on a stream's state as well. `take_state` then gives what has become of it."""
        try:
            return self._arrange(self._general.step(feed, state, call or self._call))
        except (InputError, RunError) as error:
            explained = feeds.explain(self._model, feed, error, self._state.values())
            raise explained from error.__cause__

    def _run_by_shapes(
        self, shapes: ShapeCache, feed: dict[str, object], call: CancellableRun | None
    ) -> Outputs:
        self.usual = None
        fixed = shapes.find(feed)
        if fixed and (outputs := fixed.run(feed, call)):
            self.usual = fixed if fixed is self._last_fixed else None
            self._last_fixed = fixed
            return outputs
        arrays = self._general.convert(feed)
        fixed = None if arrays is feed else shapes.find(arrays)
        if fixed and (outputs := fixed.run(arrays, call)):
            return outputs
        start = perf_counter()
        results = self._general.run(arrays, call or self._call)
        if not shapes.learn(arrays, results, perf_counter() - start):
            self._shapes = self._last_fixed = None
        return self._arrange(results)
