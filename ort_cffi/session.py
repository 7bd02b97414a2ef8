"""`Session`: a loaded model, ready to run."""

import weakref
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, Self, Unpack

from ort_cffi.errors import ProviderError
from ort_cffi.loading.load import Builder
from ort_cffi.loading.options import SessionOptions
from ort_cffi.loading.providers import OptionValue, option_text
from ort_cffi.loading.recipe import Recipe
from ort_cffi.loading.source import ModelData
from ort_cffi.metadata import Metadata, PlacedNode
from ort_cffi.native import check, lib, text_array
from ort_cffi.running.feeds import Feed, OutputNames, as_dict, by_position
from ort_cffi.running.outputs import Outputs
from ort_cffi.running.runner import CLOSED, Runner
from ort_cffi.running.supervision import RunOptions, Supervision
from ort_cffi.types import ValueInfo
from ort_cffi.values.tensor import to_value

if TYPE_CHECKING:
    from ort_cffi.profiling import Profile
    from ort_cffi.running.binding import Binding
    from ort_cffi.running.stream import Stream


class Session:
    """A model, from a path, bytes or a `Graph`. Any number of threads may run it at once.

    `SessionOptions` lists the keywords.
    """

    inputs: tuple[ValueInfo, ...]
    outputs: tuple[ValueInfo, ...]
    overridable_initializers: tuple[ValueInfo, ...]
    metadata: Metadata
    providers: tuple[str, ...]

    def __init__(self, model: ModelData | Builder, **options: Unpack[SessionOptions]) -> None:
        self._open(Recipe(model, options))

    def _open(self, recipe: Recipe) -> None:
        model = recipe.load()
        self.inputs, self.outputs = model.inputs, model.outputs
        self.overridable_initializers = model.overridable_initializers
        self.metadata, self.providers = model.metadata, model.providers
        self._recipe = recipe
        self._input_names = [info.name for info in model.inputs]
        self._runner, self._value_runner = Runner(model), Runner(model, to_value)
        self._dependents: weakref.WeakValueDictionary[int, Binding | Stream]
        self._dependents = weakref.WeakValueDictionary()

    def run(
        self,
        feed: Feed,
        outputs: OutputNames = None,
        *,
        timeout: float | None = None,
        options: RunOptions | None = None,
    ) -> Outputs:
        """Run on inputs given by name or by position, for the named outputs or all of them."""
        if timeout is None and options is None:
            return self._runner.run(feed, outputs, None)
        return _supervised(self._runner, feed, outputs, self._supervision(timeout, options))

    def __call__(self, /, *inputs: Any, **named_inputs: Any) -> Outputs:
        """Run on inputs given as arguments, for all outputs."""
        feed = by_position(inputs, named_inputs, self._input_names) if inputs else named_inputs
        return self._runner.run(feed, None, None)

    def run_values(
        self,
        feed: Feed,
        outputs: OutputNames = None,
        *,
        timeout: float | None = None,
        options: RunOptions | None = None,
    ) -> Outputs:
        """Like `run`, but the outputs stay `Value`s, which any session can be fed."""
        return _supervised(self._value_runner, feed, outputs, self._supervision(timeout, options))

    async def run_async(
        self,
        feed: Feed,
        outputs: OutputNames = None,
        *,
        timeout: float | None = None,
        options: RunOptions | None = None,
    ) -> Outputs:
        """Like `run`, in another thread. Cancelling the task stops it at the next operator."""
        from ort_cffi.running.background import in_background

        runner, supervision = self._runner, self._supervision(timeout, options)
        feed = as_dict(feed, runner.model, self._input_names)
        try:
            return await in_background(_supervised, runner, feed, outputs, supervision)
        finally:
            supervision.cancel()

    def bind(
        self,
        inputs: Mapping[str, Any] | Iterable[str] | None = None,
        outputs: Mapping[str, Any] | Iterable[str] | None = None,
        *,
        dims: Mapping[str, int] | None = None,
    ) -> "Binding":
        """Fix where inputs and outputs live, for runs that copy nothing. See `Binding`."""
        from ort_cffi.running.binding import Binding

        binding = Binding(self._runner.model, inputs, outputs, dims or {})
        self._dependents[id(binding)] = binding
        return binding

    def stream(
        self,
        state: Mapping[str, str],
        initial: Mapping[str, Any] | None = None,
        *,
        dims: Mapping[str, int] | None = None,
    ) -> "Stream":
        """Runs that feed the outputs named in `state` to its inputs, next time. See `Stream`."""
        from ort_cffi.running.stream import Stream

        stream = Stream(self._runner.model, state, initial or {}, dims or {})
        self._dependents[id(stream)] = stream
        return stream

    @property
    def placement(self) -> Mapping[str, tuple[PlacedNode, ...]]:
        """The nodes that each provider got."""
        return self._runner.model.placement

    def set_provider_options(self, options: Mapping[str, OptionValue]) -> None:
        """Change what providers allow to change while loaded, such as "ep.dynamic.workload_type"."""
        handle, values = self._runner.model.handle, map(option_text, options.values())
        pairs = text_array(options), text_array(values), len(options)
        check(lib.SetEpDynamicOptions(handle.pointer, *pairs), ProviderError)

    def end_profiling(self) -> "Profile":
        """Stop the profiling that `profile=` started, and give what it recorded."""
        from ort_cffi.profiling import end_profiling

        return end_profiling(self._runner.model)

    @property
    def closed(self) -> bool:
        return self._runner is CLOSED

    def close(self) -> None:
        """Free the model, once the runs under way have ended. Earlier results stay valid."""
        self._runner = self._value_runner = self._recipe = CLOSED
        for reference in self._dependents.valuerefs():
            if dependent := reference():
                dependent.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __getstate__(self) -> Recipe:
        return self._recipe.for_transport()

    def __setstate__(self, recipe: Recipe) -> None:
        self._open(recipe)

    def __repr__(self) -> str:
        from ort_cffi.display import signature

        return f"<Session {signature(self)}{' (closed)' * self.closed}>"

    def _repr_html_(self) -> str:
        from ort_cffi.display import as_html

        return as_html(self)

    def _supervision(self, timeout: float | None, options: RunOptions | None) -> Supervision:
        return Supervision(options, timeout, self._runner.model.is_repeatable)


def _supervised(runner: Runner, feed: Feed, outputs: OutputNames, supervision: Supervision) -> Outputs:
    with supervision as flight:
        return runner.run(feed, outputs, flight)
