"""The keywords that shape a session, and the runtime's options that they become."""

import os
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from typing import Any, Literal, NamedTuple, Protocol, TypeAlias, TypedDict, get_args

from ort_cffi.errors import InputError, LibraryError, OrtError, unknown
from ort_cffi.loading import providers
from ort_cffi.loading.providers import OptionValue, Provider, ProviderChoice, option_text
from ort_cffi.loading.weights import SharedWeights
from ort_cffi.native import Handle, Pointer, check, choose, create, encode, encode_path, ffi, lib
from ort_cffi.native.calls import whole_buffer
from ort_cffi.native.cores import allowed_cores
from ort_cffi.native.environment import runtime, thread_count
from ort_cffi.native.log import LogLevel, severity
from ort_cffi.onnx_format.model_file import ModelFile
from ort_cffi.types.paths import StrPath, absolute

Policy: TypeAlias = Literal[
    "default",
    "prefer_cpu",
    "prefer_npu",
    "prefer_gpu",
    "max_performance",
    "max_efficiency",
    "min_overall_power",
]


class CustomOperator(Protocol):
    """The seam for `ort_cffi.authoring.operators`."""

    domain: str

    def add_to(self, domain: Pointer) -> object:
        """Register with the runtime's domain, and give what that must keep alive."""


class SessionOptions(TypedDict, total=False):
    """The keywords of `Session`. None, like leaving one out, means the default."""

    providers: Sequence[ProviderChoice] | None
    provider_options: Mapping[str, OptionValue] | None
    policy: Policy | None
    threads: int | None
    execution_mode: Literal["sequential", "parallel"] | None
    inter_threads: int | None
    optimization: Literal["none", "basic", "extended", "layout", "all"] | None
    arena: bool | Literal["shared"] | None
    memory_pattern: bool | None
    deterministic: bool | None
    dims: Mapping[str, int] | None
    denotations: Mapping[str, int] | None
    initializers: Mapping[str, object] | None
    weights: SharedWeights | None
    data_dir: StrPath | None
    external_data: Mapping[str, bytes] | None
    save_optimized: StrPath | None
    cache_dir: StrPath | None
    operators: Sequence[CustomOperator | StrPath] | None
    config: Mapping[str, OptionValue] | None
    profile: bool | StrPath | None
    name: str | None
    log_level: LogLevel | None
    verbosity: int | None


OPTIMIZATION = {"none": 0, "basic": 1, "extended": 2, "layout": 3, "all": 99}
_EXECUTION_MODES = {"sequential": 0, "parallel": 1}
_POLICIES = {
    name: getattr(lib, f"OrtExecutionProviderDevicePolicy_{name.upper()}")
    for name in get_args(Policy)
}
# Config entries that only a session's own pool heeds.
_POOL_SETTINGS = ("session.intra_op", "session.dynamic_block_base", "session.set_denormal_as_zero")
_DATA_FOLDER = "session.model_external_initializers_file_folder_path"
_ALWAYS = {"session.record_ep_graph_assignment_info": 1}
_PATHS = ("data_dir", "save_optimized", "cache_dir")
_MAPPINGS = {"provider_options", "dims", "denotations", "initializers", "external_data", "config"}


def settle(given: Mapping[str, Any]) -> dict[str, Any]:
    """The options as a recipe that the caller's later changes, or `chdir`, cannot alter."""
    for key in given.keys() - SessionOptions.__annotations__.keys():
        raise TypeError(unknown("session option", key, SessionOptions.__annotations__))
    recipe: dict[str, Any] = {
        key: dict(value) if isinstance(value, Mapping) else value
        for key, value in given.items()
        if value is not None
    }
    for key in recipe.keys() & _MAPPINGS:
        if type(recipe[key]) is not dict:
            raise InputError(f"{key}= takes a dict, but got {recipe[key]!r:.40}.")
    if "weights" in recipe and not isinstance(recipe["weights"], SharedWeights):
        raise InputError("weights= takes a SharedWeights. For arrays, use initializers=.")
    if folder := recipe.get("config", {}).pop(_DATA_FOLDER, None):  # So that the cache knows of it.
        recipe.setdefault("data_dir", folder)
    recipe |= {key: absolute(recipe[key]) for key in _PATHS if key in recipe}
    for name, data in recipe.get("external_data", {}).items():
        recipe["external_data"][name] = data if type(data) is bytes else bytes(memoryview(data))
    if "policy" in recipe and recipe.get("providers"):
        raise InputError("Give either providers or a policy that chooses them, not both.")
    chosen = recipe.get("providers", ()), recipe.pop("provider_options", {})
    recipe["providers"] = providers.gather(*chosen)
    if operators := recipe.pop("operators", None):
        is_one = isinstance(operators, str) or not isinstance(operators, Iterable)
        recipe["operators"] = [
            absolute(each) if isinstance(each, str | os.PathLike) and os.path.exists(each) else each
            for each in ([operators] if is_one else operators)
        ]
    return recipe


class NativeOptions(NamedTuple):
    handle: Handle
    providers: tuple[str, ...]
    needs: list[object]  # What a session made with these options borrows.


def build(recipe: Mapping[str, Any], source: ModelFile | None) -> NativeOptions:
    runtime()
    needs: list[object] = []
    handle = create(lib.CreateSessionOptions, needs=needs)
    options = handle.pointer
    _set_threads(options, recipe)
    _set_switches(options, recipe)
    config = _source_config(source)
    if recipe.get("arena") == "shared":
        _register_shared_arena()
        config["session.use_env_allocators"] = 1
    for key, value in (config | recipe.get("config", {}) | _ALWAYS).items():
        check(
            lib.AddSessionConfigEntry(options, encode(key), encode(option_text(value))), InputError
        )
    needs.append(_add_operators(options, recipe.get("operators", ())))
    if files := recipe.get("external_data") or (source and source.linked_files()):
        needs.append(_add_external_data(options, files))
    chosen: list[Provider] = recipe["providers"]
    return NativeOptions(handle, providers.append_all(options, chosen), needs)


def _set_threads(options: Pointer, recipe: Mapping[str, Any]) -> None:
    mode = choose("execution mode", recipe.get("execution_mode", "sequential"), _EXECUTION_MODES)
    check(lib.SetSessionExecutionMode(options, mode))
    tunes_pool = any(key.startswith(_POOL_SETTINGS) for key in recipe.get("config", ()))
    forked = os.getpid() != runtime().process
    if not ("threads" in recipe or mode == lib.ORT_PARALLEL or tunes_pool or forked):
        check(lib.DisablePerSessionThreads(options))
        return
    setters = {"threads": lib.SetIntraOpNumThreads}
    if mode == lib.ORT_PARALLEL:
        setters["inter_threads"] = lib.SetInterOpNumThreads
    for key, setter in setters.items():
        check(setter(options, thread_count(recipe[key]) if key in recipe else allowed_cores() or 0))


def _set_switches(options: Pointer, recipe: Mapping[str, Any]) -> None:
    for key, value in recipe.items():
        match key:
            case "optimization":
                level = choose("optimization level", value, OPTIMIZATION)
                check(lib.SetSessionGraphOptimizationLevel(options, level))
            case "policy":
                check(
                    lib.SessionOptionsSetEpSelectionPolicy(options, choose(key, value, _POLICIES))
                )
            case "arena" if not choose("arena setting", value, {True: 1, False: 0, "shared": 1}):
                check(lib.DisableCpuMemArena(options))
            case "memory_pattern" if not value:
                check(lib.DisableMemPattern(options))
            case "deterministic":
                check(lib.SetDeterministicCompute(options, bool(value)))
            case "dims":
                _override_dims(options, lib.AddFreeDimensionOverrideByName, value)
            case "denotations":
                _override_dims(options, lib.AddFreeDimensionOverride, value)
            case "save_optimized":
                check(lib.SetOptimizedModelFilePath(options, encode_path(value)))
            case "profile" if value:
                check(lib.EnableProfiling(options, encode_path(value)))
            case "name":
                check(lib.SetSessionLogId(options, encode(value)))
            case "log_level":
                check(lib.SetSessionLogSeverityLevel(options, severity(value)))
            case "verbosity":
                check(lib.SetSessionLogVerbosityLevel(options, value))


def _override_dims(options: Pointer, override: Any, sizes: Mapping[str, int]) -> None:
    for name, size in sizes.items():
        if not hasattr(size, "__index__") or not 0 <= size < 2**63:
            raise InputError(f"Dimension {name!r} needs a size from 0 up, but got {size!r}.")
        check(override(options, encode(name), size))


def _source_config(source: ModelFile | None) -> dict[str, OptionValue]:
    if source is None:
        return {}
    config: dict[str, OptionValue] = {
        "session.load_model_format": "ORT" if source.is_ort_format else "ONNX"
    }
    if not source.loads_by_path:
        # Left unset, the runtime would take external data from the working directory.
        nowhere = os.path.join(os.path.dirname(__file__), "no data_dir was given")
        config[_DATA_FOLDER] = source.folder or nowhere
    return config


def _add_operators(options: Pointer, operators: Sequence[CustomOperator | StrPath]) -> object:
    domains: dict[str, Handle] = {}
    needs: list[object] = []
    for operator in dict.fromkeys(operators):
        if isinstance(operator, str | os.PathLike):
            _add_operator_library(options, operator)
            continue
        if not hasattr(operator, "add_to"):
            raise InputError(f"{operator!r} is not an operator; decorate it with @operator(...).")
        if operator.domain not in domains:
            domain = domains[operator.domain] = create(
                lib.CreateCustomOpDomain, encode(operator.domain), needs=needs
            )
            check(lib.AddCustomOpDomain(options, domain.pointer))
        needs.append(operator.add_to(domains[operator.domain].pointer))
    return domains


def _add_operator_library(options: Pointer, path: StrPath) -> None:
    try:
        check(lib.RegisterCustomOpsLibrary_V2(options, encode_path(path)))
    except OrtError as error:
        message = f"Cannot load the operator library {os.fspath(path)!r}: {error}"
        raise LibraryError(message, error.code, error.detail) from None


def _add_external_data(options: Pointer, files: Mapping[str, Any]) -> object:
    names = [ffi.new("ORTCHAR_T[]", encode_path(name)) for name in files]
    buffers = list(map(whole_buffer, files.values()))
    sizes = list(map(len, buffers))
    add = lib.AddExternalInitializersFromFilesInMemory
    check(add(options, names, buffers, sizes, len(names)), InputError)
    return buffers


@cache
def _register_shared_arena() -> None:
    info = create(lib.CreateCpuMemoryInfo, lib.OrtArenaAllocator, lib.OrtMemTypeDefault)
    check(lib.CreateAndRegisterAllocator(runtime().env, info.pointer, ffi.NULL))
