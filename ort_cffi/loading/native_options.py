"""Turning `Options` into the runtime's session options."""

import os
from collections.abc import Sequence
from typing import NamedTuple

from ort_cffi.errors import InputError, LibraryError, OrtError
from ort_cffi.loading import providers
from ort_cffi.loading.options import DATA_FOLDER, CustomOperator, Options
from ort_cffi.loading.shared_arena import ensure_shared_arena
from ort_cffi.loading.thread_pools import choose_pool
from ort_cffi.model.model_file import ModelFile
from ort_cffi.native import Handle, c, check, create, encode, encode_path, lib, runtime
from ort_cffi.native.log import severity

OPTIMIZATION_LEVELS = {
    "none": lib.ORT_DISABLE_ALL,
    "basic": lib.ORT_ENABLE_BASIC,
    "extended": lib.ORT_ENABLE_EXTENDED,
    "layout": lib.ORT_ENABLE_LAYOUT,
    "all": lib.ORT_ENABLE_ALL,
}
_SHARES_ARENAS = "session.use_env_allocators"
_ALWAYS = {
    "session.record_ep_graph_assignment_info": "1",
    # The external data that we hand over is let go of after the load, so the runtime must copy it.
    "session.use_external_initializer_file_buffers_directly": "0",
}


class NativeOptions(NamedTuple):
    handle: Handle[c.OrtSessionOptions]
    providers: tuple[str, ...]
    threads: int
    needs: list[object]  # What a session made with these options borrows.


def build(options: Options, source: ModelFile) -> NativeOptions:
    runtime()
    needs: list[object] = []
    handle = create(lib.CreateSessionOptions, needs=needs)
    native = handle.pointer
    pool = choose_pool(native, options)
    needs.append(pool.token)
    _set_switches(native, options)
    config = {**_source_config(source, options), **pool.config, **options.config, **_ALWAYS}
    if options.arena == "shared":
        ensure_shared_arena()
    shares_arenas = config.pop(_SHARES_ARENAS, "1" if options.arena == "shared" else "0")
    for key, value in config.items():
        check(lib.AddSessionConfigEntry(native, encode(key), encode(value)), InputError)
    needs.append(_add_operators(native, options.operators))
    names = providers.append_all(native, providers.with_policy(options.providers, options.policy))
    # Sharing would also replace CUDA's arena, with an allocator that has none.
    if not providers.may_use_cuda(names, options.policy):
        check(lib.AddSessionConfigEntry(native, encode(_SHARES_ARENAS), encode(shares_arenas)))
    return NativeOptions(handle, names, pool.threads, needs)


def _set_switches(native: c.OrtSessionOptions, options: Options) -> None:
    level = OPTIMIZATION_LEVELS[options.optimization or "all"]
    check(lib.SetSessionGraphOptimizationLevel(native, level))
    check(lib.SetDeterministicCompute(native, options.deterministic))
    check(lib.SetSessionLogVerbosityLevel(native, options.verbosity))
    if options.policy:
        policy = getattr(lib, f"OrtExecutionProviderDevicePolicy_{options.policy.upper()}")
        check(lib.SessionOptionsSetEpSelectionPolicy(native, policy))
    if not options.arena:
        check(lib.DisableCpuMemArena(native))
    if not options.memory_pattern:
        check(lib.DisableMemPattern(native))
    for name, size in options.dims.items():
        check(lib.AddFreeDimensionOverrideByName(native, encode(name), size))
    for denotation, size in options.denotations.items():
        check(lib.AddFreeDimensionOverride(native, encode(denotation), size))
    if options.save_optimized:
        check(lib.SetOptimizedModelFilePath(native, encode_path(options.save_optimized)))
    if options.profile and isinstance(options.profile, str):
        check(lib.EnableProfiling(native, encode_path(options.profile)))
    if options.name is not None:
        check(lib.SetSessionLogId(native, encode(options.name)))
    if options.log_level:
        check(lib.SetSessionLogSeverityLevel(native, severity(options.log_level)))


def _source_config(source: ModelFile, options: Options) -> dict[str, str]:
    config = {"session.load_model_format": "ORT" if source.is_ort_format else "ONNX"}
    if source.loads_by_path:
        return config
    # Left unset, the runtime would take external data from the working directory.
    nowhere = os.path.join(os.path.dirname(__file__), "no data_dir was given")
    config[DATA_FOLDER] = source.folder or nowhere
    if source.path:
        # A provider finds its compiled context by the model's path, and writes a new one beside it.
        beside = f"{os.path.splitext(source.path)[0]}_ctx.onnx"
        writes_context = options.config.get("ep.context_enable") == "1"
        config["ep.context_file_path"] = beside if writes_context else source.path
    return config


def _add_operators(
    native: c.OrtSessionOptions, operators: Sequence[CustomOperator | str]
) -> object:
    domains: dict[str, Handle[c.OrtCustomOpDomain]] = {}
    needs: list[object] = []
    for operator in operators:
        if isinstance(operator, str):
            _add_operator_library(native, operator)
            continue
        if operator.domain not in domains:
            domain = create(lib.CreateCustomOpDomain, encode(operator.domain), needs=needs)
            check(lib.AddCustomOpDomain(native, domain.pointer))
            domains[operator.domain] = domain
        needs.append(operator.add_to(domains[operator.domain].pointer))
    return domains


def _add_operator_library(native: c.OrtSessionOptions, path: str) -> None:
    try:
        check(lib.RegisterCustomOpsLibrary_V2(native, encode_path(path)))
    except OrtError as error:
        message = f"Cannot load the operator library {path!r}: {error}"
        raise LibraryError(message, error.code, error.detail) from None
