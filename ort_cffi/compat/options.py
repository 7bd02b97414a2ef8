"""`SessionOptions` and `RunOptions`, which record their settings until they are used."""

import json
import os
from collections.abc import Buffer, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, Self, cast
from weakref import WeakSet

import ort_cffi as ort
from ort_cffi.compat.descriptions import OrtEpDevice
from ort_cffi.compat.enums import (
    ExecutionMode,
    ExecutionOrder,
    GraphOptimizationLevel,
    OrtExecutionProviderDevicePolicy,
)
from ort_cffi.compat.errors import NoSuchFile, as_official_error, as_runtime_error
from ort_cffi.compat.values import OrtValue
from ort_cffi.loading.options import Policy
from ort_cffi.native.log import LogLevel
from ort_cffi.types.arguments import as_integer
from ort_cffi.types.dtypes import Array

LOG_LEVELS: dict[int, LogLevel] = {0: "verbose", 1: "info", 2: "warning", 3: "error", 4: "fatal"}
OPTIMIZATION: dict[int, Literal["none", "basic", "extended", "layout", "all"]] = {
    GraphOptimizationLevel.ORT_DISABLE_ALL: "none",
    GraphOptimizationLevel.ORT_ENABLE_BASIC: "basic",
    GraphOptimizationLevel.ORT_ENABLE_EXTENDED: "extended",
    GraphOptimizationLevel.ORT_ENABLE_LAYOUT: "layout",
    GraphOptimizationLevel.ORT_ENABLE_ALL: "all",
}
# The attributes that a model's "ort_config" may set, each from an integer.
_FROM_MODEL: dict[str, Callable[[int], object]] = {
    "enable_profiling": bool,
    "execution_mode": ExecutionMode,
    "graph_optimization_level": GraphOptimizationLevel,
    "inter_op_num_threads": int,
    "intra_op_num_threads": int,
}


@dataclass(slots=True, weakref_slot=True, eq=False)
class SessionOptions:
    """The settings of an `InferenceSession`, which reads them once, as it loads.

    Here `enable_mem_reuse` and `execution_order` have no effect.
    """

    enable_cpu_mem_arena: bool = True
    enable_mem_pattern: bool = True
    enable_profiling: bool = False
    execution_mode: ExecutionMode = ExecutionMode.ORT_SEQUENTIAL
    graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL
    inter_op_num_threads: int = 0
    intra_op_num_threads: int = 0
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    optimized_model_filepath: str = ""
    profile_file_prefix: str = "onnxruntime_profile_"
    use_deterministic_compute: bool = False
    use_per_session_threads: bool = True
    # The C API has no setting for these, and they change no result.
    enable_mem_reuse: bool = True
    execution_order: ExecutionOrder = ExecutionOrder.DEFAULT

    # The native options that the methods have set, and the arrays from `add_initializer`, which
    # become `SharedWeights` at the next load. A copy shares both dicts, so neither is ever changed.
    _native: ort.SessionOptions = field(default_factory=ort.SessionOptions, repr=False)
    _shared: dict[str, Array] = field(default_factory=dict, repr=False)

    def add_session_config_entry(self, key: str, value: str, /) -> None:
        """Set one of the runtime's "session.*" and other config entries, or "ort_cffi.map_weights"."""
        self._extend("config", {key: value})

    def get_session_config_entry(self, key: str, /) -> str:
        """The value that was set for a key. Raises `RuntimeError` if none was."""
        return _entry(self._native.get("config") or {}, key)

    def add_free_dimension_override_by_name(self, name: str, size: int, /) -> None:
        """Fix the size of the dimensions that have this name."""
        self._extend("dims", {name: size})

    def add_free_dimension_override_by_denotation(self, denotation: str, size: int, /) -> None:
        """Fix the size of the dimensions that have this denotation, such as "DATA_BATCH"."""
        self._extend("denotations", {denotation: size})

    def add_initializer(self, name: str, value: OrtValue, /) -> None:
        """Replace a weight, with one that all the sessions of these options share.

        The official method borrows the value, and ignores a name that the model lacks. Here the
        value is copied once, and such a name is an error.
        """
        self._shared = self._shared | {name: value.numpy()}
        self._native = self._native | {"weights": None}

    def add_external_initializers(
        self, names: Sequence[str], values: Sequence[OrtValue], /
    ) -> None:
        """Supply the weights that have these names."""
        arrays = {name: value.numpy() for name, value in zip(names, values, strict=True)}
        self._extend("initializers", arrays)

    def add_external_initializers_from_files_in_memory(
        self, names: Sequence[str], buffers: Sequence[Buffer], sizes: Sequence[int], /
    ) -> None:
        """Supply the contents of the model's external files. Here they are copied."""
        files = {
            name: bytes(memoryview(buffer).cast("B")[:size])
            for name, buffer, size in zip(names, buffers, sizes, strict=True)
        }
        self._extend("external_data", files)

    def register_custom_ops_library(self, path: str, /) -> None:
        """Use a library of operators. Here it is opened when a session is made, and not now."""
        self._extend("operators", [os.fspath(path)])

    def add_provider(self, name: str, options: Mapping[str, str], /) -> None:
        """Add a provider, after those added earlier. Here it is checked when a session is made."""
        self._extend("providers", [(name, dict(options))])

    def add_provider_for_devices(
        self, devices: Sequence[OrtEpDevice], options: Mapping[str, str], /
    ) -> None:
        """Add the provider of these devices, after those added earlier."""
        self._extend("providers", [(each.native, dict(options)) for each in devices])

    def set_provider_selection_policy(self, policy: OrtExecutionProviderDevicePolicy, /) -> None:
        """Have the runtime choose the providers."""
        self._native = self._native | {"policy": cast(Policy, policy.name.lower())}

    def has_providers(self) -> bool:
        """Whether a provider or a policy has been set."""
        return bool(self._native.get("providers") or self._native.get("policy"))

    def as_the_model_says(self, model: str | bytes) -> SessionOptions:
        """Options whose attributes are those in the model's "ort_config", or else the defaults.

        The official class has no such method.
        """
        text = ort.inspect_model(model).metadata.custom.get("ort_config", "{}")
        options = SessionOptions(_native=self._native, _shared=self._shared)
        try:
            for name, value in json.loads(text).get("session_options", {}).items():
                if name in _FROM_MODEL:
                    setattr(options, name, _FROM_MODEL[name](as_integer(name, value, least=0)))
        except (AttributeError, ValueError) as error:
            raise ort.InputError(f"The model's ort_config is not valid: {error}") from None
        return options

    def to_keywords(self) -> ort.SessionOptions:
        """The keywords of `ort.Session` for these settings. The official class has no such method."""
        if self._shared and not self._native.get("weights"):
            self._native = self._native | {"weights": ort.SharedWeights(self._shared)}
        config = dict(self._native.get("config") or {})
        maps_weights = config.pop("ort_cffi.map_weights", os.environ.get("ORT_CFFI_MAP_WEIGHTS"))
        shares_arena = config.get("session.use_env_allocators") == "1"
        is_parallel = ExecutionMode(self.execution_mode) is ExecutionMode.ORT_PARALLEL
        has_own_pool = self.use_per_session_threads and self.intra_op_num_threads > 0
        # An empty prefix would turn profiling off, so it is spelt as the working directory.
        profile_prefix = self.profile_file_prefix or os.curdir + os.sep
        return self._native | {
            "arena": "shared" if shares_arena else bool(self.enable_cpu_mem_arena),
            "config": config,
            "map_weights": maps_weights == "1",
            "memory_pattern": self.enable_mem_pattern,
            "profile": profile_prefix if self.enable_profiling else False,
            "execution_mode": "parallel" if is_parallel else "sequential",
            "optimization": OPTIMIZATION[self.graph_optimization_level],
            "threads": self.intra_op_num_threads if has_own_pool else None,
            "inter_threads": self.inter_op_num_threads if self.inter_op_num_threads > 0 else None,
            "log_level": LOG_LEVELS.get(self.log_severity_level),
            "verbosity": self.log_verbosity_level,
            "name": self.logid or None,
            "save_optimized": self.optimized_model_filepath or None,
            "deterministic": self.use_deterministic_compute,
        }

    def _extend(self, option: str, added: Mapping[str, object] | list[object]) -> None:
        earlier: Any = self._native.get(option) or ()
        both = [*earlier, *added] if isinstance(added, list) else {**dict(earlier), **added}
        self._native = cast(ort.SessionOptions, {**self._native, option: both})


class LoraAdapter:
    """Weights that `RunOptions.add_active_adapter` applies to a run."""

    def Load(self, path: str, /) -> None:
        """Read an ".onnx_adapter" file."""
        with as_official_error(NoSuchFile):
            self.native = ort.Adapter(path)


class RunOptions:
    """The settings of the runs that are given it.

    Here `only_execute_path_to_fetches` has no effect.
    """

    def __init__(self) -> None:
        self.log_severity_level = -1
        self.log_verbosity_level = 0
        self.logid = ""
        self.only_execute_path_to_fetches = False  # Only training builds heed it.
        self._config: dict[str, str] = {}
        self._adapters: list[ort.Adapter] = []
        self._terminate = False
        # Runs that began under earlier settings still have to stop for `terminate`.
        self._made: WeakSet[ort.RunOptions] = WeakSet()
        self._current: ort.RunOptions | None = None

    @property
    def terminate(self) -> bool:
        """While it is True, the runs that have these options stop, and new ones fail."""
        return self._terminate

    @terminate.setter
    def terminate(self, stop: bool) -> None:
        self._terminate = stop
        if stop:
            for native in list(self._made):
                native.cancel()

    def add_run_config_entry(self, key: str, value: str, /) -> None:
        """Set one of the runtime's config entries for runs."""
        self._config = self._config | {key: value}

    def get_run_config_entry(self, key: str, /) -> str:
        """The value that was set for a key. Raises `RuntimeError` if none was."""
        return _entry(self._config, key)

    def add_active_adapter(self, adapter: LoraAdapter, /) -> None:
        """Apply an adapter.

        In a bound run, the official package ignores it. Here it applies if the runtime allocates
        every output on the CPU, and is an error otherwise.
        """
        self._adapters = [*self._adapters, adapter.native]

    def __copy__(self) -> Self:
        """Options with the same settings, whose `terminate` stops only their own runs."""
        twin = type(self).__new__(type(self))
        vars(twin).update(vars(self), _made=WeakSet(), _current=None)
        return twin

    def __setattr__(self, name: str, value: object) -> None:
        super().__setattr__(name, value)
        if name != "_current":  # Any change of a setting makes the native options stale.
            self._current = None

    def to_native(self) -> ort.RunOptions:
        """The native options for these settings. The official class has no such method."""
        current = self._current
        if current is None:
            with as_runtime_error():
                current = ort.RunOptions(
                    tag=self.logid or None,
                    config=self._config,
                    log_level=LOG_LEVELS.get(self.log_severity_level),
                    verbosity=self.log_verbosity_level or None,
                    adapters=self._adapters,
                )
            self._made.add(current)
            if self._terminate:
                current.cancel()
            self._current = current
        return current


def _entry(config: Mapping[str, object], key: str) -> str:
    if key not in config:
        raise RuntimeError(f"There is no config entry {key!r}.")
    return str(config[key])
