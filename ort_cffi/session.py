"""`Session`: a loaded model, ready to run."""

from collections.abc import Iterable, Mapping
from functools import cache
from typing import TYPE_CHECKING, Any, Self, Unpack, cast
from weakref import WeakSet, WeakValueDictionary

from ort_cffi.errors import ProviderError
from ort_cffi.hardware import Device
from ort_cffi.loading.load import Builder
from ort_cffi.loading.model import Model
from ort_cffi.loading.options import SessionOptions
from ort_cffi.loading.providers import OptionValue, option_text
from ort_cffi.loading.recipe import Recipe
from ort_cffi.loading.source import ModelData
from ort_cffi.metadata import Metadata, PlacedNode
from ort_cffi.native import check, fetch, lib, text_array
from ort_cffi.native.handle import after_fork
from ort_cffi.running.runner import CLOSED, Runner
from ort_cffi.types import ValueInfo

if TYPE_CHECKING:
    from ort_cffi.profiling import Profile
    from ort_cffi.running.binding import Binding
    from ort_cffi.running.stream import Stream


class Session(Runner):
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
        self._dependents: WeakValueDictionary[int, Binding | Stream] = WeakValueDictionary()
        self._use(model)
        if recipe.options.get("execution_mode") == "parallel":
            _parallel_sessions.add(self)

    def bind(
        self,
        inputs: Mapping[str, Any] | Iterable[str] | None = None,
        outputs: Mapping[str, Any] | Iterable[str] | None = None,
        *,
        dims: Mapping[str, int] | None = None,
    ) -> "Binding":
        """Fix where inputs and outputs live, for runs that copy nothing. See `Binding`."""
        from ort_cffi.running.binding import Binding

        binding = Binding(self._model, inputs, outputs, dims or {})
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

        stream = Stream(self._model, state, initial or {}, dims or {})
        self._dependents[id(stream)] = stream
        return stream

    @property
    def placement(self) -> Mapping[str, tuple[PlacedNode, ...]]:
        """The nodes that each provider got."""
        return self._model.placement

    @property
    def input_devices(self) -> dict[str, Device]:
        """Where each input is used. One that is there already needs no copy."""
        return self._model.devices("Inputs")

    @property
    def output_devices(self) -> dict[str, Device]:
        """Where each output is made."""
        devices = self._model.devices("Outputs")
        return {info.name: devices[info.name] for info in self.outputs}

    @property
    def profiling_start_ns(self) -> int:
        """The moment that the profile's times count from, in nanoseconds of the runtime's clock."""
        handle = self._model.handle
        return int(fetch(lib.SessionGetProfilingStartTimeNs, handle.pointer))

    def set_provider_options(self, options: Mapping[str, OptionValue]) -> None:
        """Change an option of the loaded providers, such as "ep.dynamic.workload_type"."""
        handle, values = self._model.handle, map(option_text, options.values())
        pairs = text_array(options), text_array(values), len(options)
        check(lib.SetEpDynamicOptions(handle.pointer, *pairs), ProviderError)

    def end_profiling(self) -> "Profile":
        """Stop the profiling that `profile=` started, and give what it recorded."""
        from ort_cffi.profiling import end_profiling

        return end_profiling(self._model)

    @property
    def closed(self) -> bool:
        return self._model is CLOSED

    def close(self) -> None:
        """Free the model, once the runs under way have ended. Earlier results stay valid."""
        self._use(CLOSED)
        self._recipe = CLOSED
        self._close_dependents()

    def _close_dependents(self) -> None:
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


class _Reloaded:
    """Stands for a model, which it loads when first asked about it."""

    def __init__(self, recipe: Recipe) -> None:
        self._load = cache(lambda: recipe.for_transport().load())

    def __getattr__(self, name: str) -> Any:
        return getattr(self._load(), name)


_parallel_sessions: WeakSet[Session] = WeakSet()


@after_fork
def _reload_parallel_sessions() -> None:
    """They hand all their work to threads that a forked child lacks, and would wait for ever."""
    for session in _parallel_sessions:
        if not session.closed:
            session._use(cast(Model, _Reloaded(session._recipe)))
            session._close_dependents()
