"""`InferenceSession`."""

import operator
import os
import warnings
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import ort_cffi as ort
from ort_cffi.compat import descriptions, providers as choosing
from ort_cffi.compat.descriptions import (
    ModelMetadata,
    NodeArg,
    OrtEpAssignedSubgraph,
    OrtEpDevice,
    OrtMemoryInfo,
    node_arg,
)
from ort_cffi.compat.errors import InvalidProtobuf, NoSuchFile, as_runtime_error, official
from ort_cffi.compat.io_binding import IOBinding
from ort_cffi.compat.options import RunOptions, SessionOptions
from ort_cffi.compat.text import only_encodes_strings, with_text
from ort_cffi.compat.values import ElementType, OrtValue, contents
from ort_cffi.loading import describe
from ort_cffi.loading.options import SCALARS_TAKE_ANY_SHAPE
from ort_cffi.loading.rewrites.seeds import CannotSeed
from ort_cffi.session import runner_of

type Names = Sequence[str] | None
type Providers = Sequence[str | tuple[str, Mapping[str, object]]] | None
type ProviderOptions = Sequence[Mapping[str, object]] | None

_seed: int | None = None


def set_seed(seed: int, /) -> None:
    """Seed the random operators of the sessions that are made from now on.

    The numbers repeat from one process to the next, but are not those of the official package.
    """
    global _seed
    _seed = operator.index(seed)


class InferenceSession:
    """A loaded model. Any number of threads may run it at once.

    A provider that cannot be used gives a warning, and the next one takes its place. The official
    session also falls back when a provider fails during a run, but this one raises the error. The
    keywords that it heeds are `enable_fallback` and `disabled_optimizers`.
    """

    # Looking through strings takes time, so a session does that only once a feed has needed it.
    _looks_through_text = False

    def __init__(
        self,
        path_or_bytes: str | bytes | os.PathLike[str],
        sess_options: SessionOptions | None = None,
        providers: Providers = None,
        provider_options: ProviderOptions = None,
        **kwargs: Any,
    ) -> None:
        if not isinstance(path_or_bytes, str | bytes | os.PathLike):
            raise TypeError(f"Unable to load from type '{type(path_or_bytes)}'")
        self._model_bytes = path_or_bytes if isinstance(path_or_bytes, bytes) else None
        self._model_path = None if isinstance(path_or_bytes, bytes) else os.fspath(path_or_bytes)
        self._sess_options = sess_options or SessionOptions()
        self._enable_fallback = int(kwargs.get("enable_fallback", 1)) == 1
        self._disabled_optimizers = ";".join(kwargs.get("disabled_optimizers") or ())
        self._load(choosing.requested(providers, provider_options, self._enable_fallback))

    def _load(self, chosen: choosing.Options) -> None:
        try:
            if os.environ.get("ORT_LOAD_CONFIG_FROM_MODEL") == "1":
                model = self._model_path or self._model_bytes or b""
                self._sess_options = self._sess_options.as_the_model_says(model)
            self._native = native = self._open_with_seed(self._keywords(chosen))
        except ort.OrtError as error:
            is_missing = self._model_path is not None and not os.path.exists(self._model_path)
            raise official(error, NoSuchFile if is_missing else InvalidProtobuf) from None
        self._looks_through_text = False
        self._providers = choosing.in_use(chosen, native)
        self._provider_options = {name: chosen.get(name, {}) for name in self._providers}
        # These have the official attributes' names, because some programs read them.
        self._inputs_meta = list(map(node_arg, native.inputs))
        self._outputs_meta = list(map(node_arg, native.outputs))
        self._overridable_initializers = list(map(node_arg, native.overridable_initializers))
        self._model_meta = descriptions.model_metadata(native.metadata)

    def _keywords(self, chosen: choosing.Options) -> ort.SessionOptions:
        keywords = self._sess_options.to_keywords()
        if chosen:
            keywords["providers"] = choosing.native_providers(chosen, self._enable_fallback)
            keywords["policy"] = None
        config = {SCALARS_TAKE_ANY_SHAPE: "1"}
        if self._disabled_optimizers:
            config["optimization.disable_specified_optimizers"] = self._disabled_optimizers
        keywords["config"] = {**(keywords["config"] or {}), **config}
        return keywords

    def _open_with_seed(self, keywords: ort.SessionOptions) -> ort.Session:
        if _seed is None:
            return self._open(keywords)
        if keywords.get("save_optimized"):  # The seed is this process's, so it must not be saved.
            self._open(keywords | {"profile": False}).close()
            keywords = keywords | {"save_optimized": None}
        try:
            return self._open(keywords | {"seed": _seed})
        except CannotSeed as error:
            warnings.warn(f"set_seed has no effect here. {error}", stacklevel=4)
            return self._open(keywords)

    def _open(self, keywords: ort.SessionOptions) -> ort.Session:
        path = self._model_path
        if path is None:
            return ort.Session(self._model_bytes or b"", **keywords)
        if _is_same_file(path, keywords.get("save_optimized")):
            # The official package can save the optimized model over the original.
            keywords["data_dir"] = os.path.dirname(path)
            return ort.Session(Path(path).read_bytes(), **keywords)
        return ort.Session(path, **keywords)

    def run(
        self,
        output_names: Names,
        input_feed: Mapping[str, object],
        run_options: RunOptions | None = None,
    ) -> list[Any]:
        """Run the model, and give the named outputs, or all of them for None.

        Input that the official method would garble or convert in silence is either read rightly or
        refused with `InvalidArgument`. A missing input is a `ValueError`, as it is there. A NaN
        among strings is the text "nan", which is what converted encoders call a missing category.
        None is "None" only for a model whose strings are all categories.
        """
        if OrtValue in map(type, input_feed.values()):
            input_feed = contents(input_feed)
        if self._looks_through_text:
            input_feed = self._with_text(input_feed)
        try:
            if run_options is None:
                return [*self._native.run(input_feed, output_names or None)]
            options = run_options.to_native()
            return [*self._native.run(input_feed, output_names or None, options=options)]
        except ort.OrtError as error:
            self._check_complete(input_feed)
            if self._with_text(input_feed) is input_feed:
                raise official(error) from None
        # Such a value is refused before the model starts, so this does not run it twice.
        self._looks_through_text = True
        return InferenceSession.run(self, output_names, input_feed, run_options)

    def run_with_ort_values(
        self,
        output_names: Names,
        input_dict_ort_values: Mapping[str, OrtValue],
        run_options: RunOptions | None = None,
    ) -> list[OrtValue]:
        """Like `run`, but each output is an `OrtValue`. Here they are always on the CPU."""
        # This must not go through a subclass's own `run`.
        results = InferenceSession.run(self, output_names, input_dict_ort_values, run_options)
        types = runner_of(self._native).model.output_types
        return list(map(OrtValue, results, map(types.get, output_names or types)))

    def run_async(
        self,
        output_names: Names,
        input_feed: Mapping[str, object],
        callback: Callable[[list[Any], Any, str], None],
        user_data: Any,
        run_options: RunOptions | None = None,
    ) -> None:
        """Run in another thread, which then calls `callback(outputs, user_data, error_text)`.

        The official method needs a session with two threads, but this one always works.
        """

        def work(feed: Mapping[str, object]) -> None:
            try:
                results, problem = InferenceSession.run(self, output_names, feed, run_options), ""
            except Exception as error:
                results, problem = [], str(error)
            callback(results, user_data, problem)

        self._check_complete(input_feed)
        runner_of(self._native).jobs.submit(partial(work, dict(input_feed)))

    def io_binding(self) -> IOBinding:
        """A new, empty binding for this session."""
        return IOBinding(self)

    def run_with_iobinding(
        self, iobinding: IOBinding, run_options: RunOptions | None = None
    ) -> None:
        """Run on a binding's inputs, into its outputs. A failure is a `RuntimeError`."""
        if iobinding.session is not self:
            raise ValueError("This binding belongs to another session.")
        try:
            iobinding.run_on(self._native, run_options.to_native() if run_options else None)
        except ort.OrtError as error:
            raise RuntimeError(f"Error in execution: {error}") from None

    def create_ortvalue_from_shape_and_type(
        self,
        shape: Sequence[int],
        element_type: ElementType,
        device_type: str,
        device_id: int = 0,
        vendor_id: int = -1,
    ) -> OrtValue:
        """Allocate a tensor. Here it is not tied to this session, and `vendor_id` is ignored."""
        return OrtValue.ortvalue_from_shape_and_type(shape, element_type, device_type, device_id)

    def get_inputs(self) -> list[NodeArg]:
        """The inputs that have no default value."""
        return self._inputs_meta

    def get_outputs(self) -> list[NodeArg]:
        """The outputs."""
        return self._outputs_meta

    def get_overridable_initializers(self) -> list[NodeArg]:
        """The inputs that have a default value."""
        return self._overridable_initializers

    def get_modelmeta(self) -> ModelMetadata:
        """What the model says about itself."""
        return self._model_meta

    def get_session_options(self) -> SessionOptions:
        """The options that the session was made with."""
        return self._sess_options

    def get_providers(self) -> list[str]:
        """The providers in use, in order of priority."""
        return self._providers

    def get_provider_options(self) -> choosing.Options:
        """Each provider's options. Here these are only what was given, without the defaults."""
        return self._provider_options

    def get_provider_graph_assignment_info(self) -> list[OrtEpAssignedSubgraph]:
        """Which nodes each provider got. Here no config entry is needed to record that."""
        model = runner_of(self._native).model
        model.whole_placement()  # It raises if the runtime's record is incomplete.
        parts = describe.assigned_parts(model.handle.pointer)
        return [OrtEpAssignedSubgraph(provider, tuple(nodes)) for provider, nodes in parts]

    def get_input_epdevices(self) -> list[OrtEpDevice]:
        """The device on which each input is used."""
        return list(map(OrtEpDevice, self._native.input_devices.values()))

    def get_input_memory_infos(self) -> list[OrtMemoryInfo]:
        """The memory in which each input is used."""
        return list(map(descriptions.memory_info, self._native.input_devices.values()))

    def get_output_memory_infos(self) -> list[OrtMemoryInfo]:
        """The memory in which each output is made."""
        return list(map(descriptions.memory_info, self._native.output_devices.values()))

    def set_providers(
        self,
        providers: Providers = None,
        provider_options: ProviderOptions = None,
    ) -> None:
        """Load the model again, with these providers."""
        self._load(choosing.requested(providers, provider_options, self._enable_fallback))

    def set_ep_dynamic_options(self, options: Mapping[str, str]) -> None:
        """Change options of the loaded providers, such as "ep.dynamic.workload_type"."""
        with as_runtime_error():
            self._native.set_provider_options(options)

    def disable_fallback(self) -> None:
        """Make `set_providers` raise if a provider fails to load."""
        self._enable_fallback = False

    def enable_fallback(self) -> None:
        """Let `set_providers` pass over a provider that fails. Here a run never falls back."""
        self._enable_fallback = True

    def end_profiling(self) -> str:
        """Stop profiling, and give the path of the trace, or "" if there is none."""
        try:
            return str(self._native.end_profiling().path)
        except ort.OrtError:
            return ""

    def get_profiling_start_time_ns(self) -> int:
        """The moment that the profile's times count from, in nanoseconds."""
        return self._native.profiling_start_ns

    def _with_text(self, feed: Mapping[str, object]) -> Mapping[str, object]:
        types = runner_of(self._native).model.input_types
        return with_text(feed, types, self._takes_none_as_text)

    @cached_property
    def _takes_none_as_text(self) -> bool:
        placed = runner_of(self._native).model.placement.values()
        return only_encodes_strings(
            {(node.domain, node.operator) for each in placed for node in each}
        )

    def _check_complete(self, feed: Mapping[str, object]) -> None:
        """Raise the official `ValueError` if the feed lacks an input."""
        missing = [
            arg.name
            for arg in self._inputs_meta
            if arg.name not in feed and not arg.type.startswith("optional")
        ]
        if missing:
            raise ValueError(
                f"Required inputs ({missing}) are missing from input feed ({list(feed)})."
            ) from None


def _is_same_file(first: str, second: str | os.PathLike[str] | None) -> bool:
    try:
        return second is not None and os.path.samefile(first, second)
    except OSError:
        return False
