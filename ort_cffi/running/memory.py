"""Handing back the working memory that a session's arena keeps between runs."""

from contextlib import suppress

from ort_cffi.errors import OrtError
from ort_cffi.hardware.memory import host
from ort_cffi.loading.loaded_model import LoadedModel
from ort_cffi.native import check, create, fetch, ffi, lib, text_array

_SHRINK = {
    b"memory.enable_memory_arena_shrinkage": b"cpu:0",
    b"gpu_graph_id": b"-1",  # This keeps a provider from replaying a graph that it has captured.
}


def reserve_first_region(model: LoadedModel) -> None:
    """An arena never gives up its first region, so that one must not be a large run's."""
    with suppress(OrtError):
        allocator = create(lib.CreateAllocator, model.handle.pointer, host().info)
        block = fetch(lib.AllocatorAlloc, allocator.pointer, 1)
        check(lib.AllocatorFree(allocator.pointer, block))


def release_memory(model: LoadedModel) -> None:
    """An arena shrinks only as a run ends, so this makes one that stops before its first node."""
    handle = create(lib.CreateRunOptions)
    options = handle.pointer
    for key, value in _SHRINK.items():
        check(lib.AddRunConfigEntry(options, key, value))
    check(lib.RunOptionsSetRunLogSeverityLevel(options, lib.ORT_LOGGING_LEVEL_FATAL))
    check(lib.RunOptionsSetTerminate(options))
    names, output = text_array([next(iter(model.fetchable_types))]), ffi.new("OrtValue **")
    no_inputs = ffi.NULL, ffi.NULL, 0
    lib.ReleaseStatus(lib.Run(model.handle.pointer, options, *no_inputs, names, 1, output))
    lib.ReleaseValue(output[0])
