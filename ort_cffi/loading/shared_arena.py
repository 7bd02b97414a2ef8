"""The one arena in the host's memory that sessions may share. Both interfaces register it here."""

from collections.abc import Mapping

from ort_cffi.errors import InputError
from ort_cffi.native import check, create, lib, runtime, text_array
from ort_cffi.types.arguments import as_integer

_is_registered = False


def ensure_shared_arena() -> None:
    if not _is_registered:
        register_shared_arena({})


def register_shared_arena(settings: Mapping[str, int]) -> None:
    """`settings` has keys of the runtime's, such as "max_mem". Earlier sessions keep their arena."""
    global _is_registered
    if settings.get("arena_extend_strategy", 0) not in (0, 1):  # The runtime would crash later.
        raise InputError("An arena's arena_extend_strategy is 0 or 1.")
    environment = runtime().env
    values = [as_integer(key, value, least=0) for key, value in settings.items()]
    arena = create(lib.CreateArenaCfgV2, text_array(settings), values, len(settings))
    info = create(lib.CreateCpuMemoryInfo, lib.OrtArenaAllocator, lib.OrtMemTypeDefault)
    if _is_registered:
        check(lib.UnregisterAllocator(environment, info.pointer))
        _is_registered = False
    check(lib.CreateAndRegisterAllocator(environment, info.pointer, arena.pointer))
    _is_registered = True
