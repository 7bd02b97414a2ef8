"""`Session`: a loaded model, ready to run."""

from collections.abc import Iterable, Mapping
from functools import cache
from typing import Any, Self, Unpack
from weakref import WeakSet, WeakValueDictionary

from ort_cffi.hardware.devices import Device
from ort_cffi.loading.options import SessionOptions
from ort_cffi.loading.providers import OptionValue
from ort_cffi.loading.recipe import Builder, Recipe
from ort_cffi.native.environment import runtime
from ort_cffi.native.handle import after_fork
from ort_cffi.onnx_format.model_file import ModelData
from ort_cffi.running.binding import Binding
from ort_cffi.running.closed import CLOSED
from ort_cffi.running.control import RunOptions
from ort_cffi.running.feeds import Feed, OutputNames
from ort_cffi.running.outputs import Outputs
from ort_cffi.running.profiling import Profile, end_profiling
from ort_cffi.running.runner import Runner
from ort_cffi.running.stream import Stream
from ort_cffi.types.display import as_html, signature
from ort_cffi.types.metadata import Metadata, PlacedNode
from ort_cffi.types.value_types import ValueInfo


class Session:
    """A model, from a path, bytes or a `Graph`. Any number of threads may run it at once.

    `SessionOptions` lists the keywords.
    """

    inputs: tuple[ValueInfo, ...]
    outputs: tuple[ValueInfo, ...]
    overridable_initializers: tuple[ValueInfo, ...]
    metadata: Metadata
    providers: tuple[str, ...]
    threads: int

    def __init__(self, model: ModelData | Builder, **options: Unpack[SessionOptions]) -> None:
        runtime()
        self._open(Recipe(model, options))

    def run(
        self,
        feed: Feed,
        outputs: OutputNames = None,
        *,
        timeout: float | None = None,
        options: RunOptions | None = None,
    ) -> Outputs:
        """Run on inputs given by name or by position, for the named outputs or all of them."""
        if timeout is not None or options is not None:
            return self._pool.run(feed, outputs, timeout, options)
        # Most calls are like the last, so try its plan here, where that costs no further call.
        idle = self._idle
        try:
            plan = idle.pop()
        except IndexError:
            return self._pool.run(feed, outputs)
        results = None
        if outputs is plan.wanted or (type(outputs) is list and outputs == plan.wanted):
            if plan.shortcut is not None:
                results = plan.shortcut.run(feed)
            if results is None:
                results = plan.run_if_it_fits(feed)
        idle.append(plan)
        return self._pool.run(feed, outputs) if results is None else results

    def __call__(self, /, *inputs: Any, **named_inputs: Any) -> Outputs:
        """Run on inputs given as arguments, for all outputs."""
        if inputs and named_inputs:
            return self._pool.call(inputs, named_inputs)
        return self.run(inputs or named_inputs)

    def run_values(
        self,
        feed: Feed,
        outputs: OutputNames = None,
        *,
        timeout: float | None = None,
        options: RunOptions | None = None,
    ) -> Outputs:
        """Like `run`, but the outputs stay `Value`s, which any session can be fed."""
        return self._pool.run_values(feed, outputs, timeout, options)

    async def run_async(
        self,
        feed: Feed,
        outputs: OutputNames = None,
        *,
        timeout: float | None = None,
        options: RunOptions | None = None,
    ) -> Outputs:
        """Like `run`, in another thread. Cancelling the task stops it at the next operator."""
        return await self._pool.run_async(feed, outputs, timeout, options)

    def bind(
        self,
        inputs: Mapping[str, Any] | Iterable[str] | None = None,
        outputs: Mapping[str, Any] | Iterable[str] | None = None,
        *,
        dims: Mapping[str, int] | None = None,
    ) -> Binding:
        """Fix where inputs and outputs live, for runs that copy nothing. See `Binding`."""
        binding = Binding(self._pool.model, inputs, outputs, dims or {})
        self._dependents[id(binding)] = binding
        return binding

    def stream(
        self,
        state: Mapping[str, str],
        initial: Mapping[str, Any] | None = None,
        *,
        dims: Mapping[str, int] | None = None,
    ) -> Stream:
        """Runs that feed the outputs named in `state` to its inputs, next time. See `Stream`."""
        stream = Stream(self._pool.model, state, initial or {}, dims or {})
        self._dependents[id(stream)] = stream
        return stream

    @property
    def placement(self) -> Mapping[str, tuple[PlacedNode, ...]]:
        """The nodes that each provider got."""
        return self._pool.model.whole_placement()

    @property
    def input_devices(self) -> dict[str, Device]:
        """Where each input is used. One that is there already needs no copy."""
        return self._pool.model.devices("Inputs")

    @property
    def output_devices(self) -> dict[str, Device]:
        """Where each output is made."""
        devices = self._pool.model.devices("Outputs")
        return {info.name: devices[info.name] for info in self.outputs}

    def set_provider_options(self, options: Mapping[str, OptionValue]) -> None:
        """Change an option of the loaded providers, such as "ep.dynamic.workload_type"."""
        self._pool.model.set_provider_options(options)

    @property
    def profiling_start_ns(self) -> int:
        """The moment that the profile's times count from, in nanoseconds of the runtime's clock."""
        return self._pool.model.profiling_start_ns()

    def end_profiling(self) -> Profile:
        """Stop the profiling that `profile=` started, and give what it recorded."""
        return end_profiling(self._pool.model)

    @property
    def closed(self) -> bool:
        return self._pool is CLOSED

    def close(self) -> None:
        """Free the model, once the runs under way have ended. Earlier results stay valid."""
        self._recipe: Recipe = CLOSED
        self._replace_pool(CLOSED)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __getstate__(self) -> object:
        return self._recipe.to_state()

    def __setstate__(self, state: object) -> None:
        self._open(Recipe.from_state(state))

    def __repr__(self) -> str:
        return f"<Session {signature(self)}{' (closed)' * self.closed}>"

    def _repr_html_(self) -> str:
        return as_html(self)

    def _open(self, recipe: Recipe) -> None:
        model = recipe.load()
        self.inputs, self.outputs = model.inputs, model.outputs
        self.overridable_initializers = model.overridable_initializers
        self.metadata, self.providers = model.metadata, model.providers
        self.threads = model.threads
        self._recipe = recipe
        self._dependents: WeakValueDictionary[int, Binding | Stream] = WeakValueDictionary()
        self._replace_pool(Runner(model))
        if model.is_parallel:
            _parallel_sessions.add(self)

    def _replace_pool(self, pool: Runner) -> None:
        self._pool = pool
        self._idle = [] if pool is CLOSED else pool.idle
        for reference in self._dependents.valuerefs():
            if dependent := reference():
                dependent.close()


class _Reloaded:
    """Stands for a model, which it loads when first asked about it."""

    def __init__(self, recipe: Recipe) -> None:
        self._load = cache(lambda: Recipe.from_state(recipe.to_state()).load())

    def __getattr__(self, name: str) -> Any:
        return getattr(self._load(), name)


_parallel_sessions: WeakSet[Session] = WeakSet()


@after_fork
def _reload_parallel_sessions() -> None:
    """They hand all their work to threads that a forked child lacks, and would wait for ever."""
    for session in _parallel_sessions:
        if not session.closed:
            model: Any = _Reloaded(session._recipe)
            session._replace_pool(type(session._pool)(model))
