"""Which pool of workers a session gets, and how long those spin when they have nothing to do.

By the runtime's default, idle workers spin for tens of milliseconds, so a small run now and then
burns whole cores. Without any spinning, runs that follow each other are slower. Only a session's
own pool can spin briefly, so the first few sessions get one, and the rest share one that never spins.
"""

import os
from functools import cache
from typing import NamedTuple
from weakref import WeakSet

import numpy as np

from ort_cffi.errors import OrtError
from ort_cffi.loading.options import Options
from ort_cffi.native import c, check, create, lib, quirks, runtime
from ort_cffi.native.cores import default_threads, usable_cores

_MOST_DEFAULT_POOLS = 8
_SPIN_MICROSECONDS = 100
_STOP_AFTER_EACH_RUN = "session.force_spinning_stop"
# The starts of the config entries that only a session's own pool heeds.
_POOL_SETTINGS = (
    "session.intra_op",
    "session.inter_op",
    "session.dynamic_block_base",
    "session.set_denormal_as_zero",
    _STOP_AFTER_EACH_RUN,
)


class _DefaultPool:
    """Stands for a pool that a session got without asking, for as long as that session lives."""


_default_pools: WeakSet[_DefaultPool] = WeakSet()


class Pool(NamedTuple):
    threads: int
    config: dict[str, str]  # The user's own entries take the place of these.
    token: object = None  # The session must keep it.


def choose_pool(native: c.OrtSessionOptions, options: Options) -> Pool:
    """Set up the threads in the runtime's options."""
    is_parallel = options.execution_mode == "parallel"
    check(
        lib.SetSessionExecutionMode(native, lib.ORT_PARALLEL if is_parallel else lib.ORT_SEQUENTIAL)
    )
    configured = runtime().configured_threads
    threads = options.threads or configured or default_threads("ORT_INTRA_OP_NUM_THREADS")
    is_tuned = any(key.startswith(_POOL_SETTINGS) for key in options.config)
    token = None
    if not (options.threads or is_parallel or is_tuned):
        if (configured or len(_default_pools) >= _MOST_DEFAULT_POOLS) and _has_shared_pool():
            check(lib.DisablePerSessionThreads(native))
            return Pool(runtime().shared_threads or usable_cores(), {})
        _default_pools.add(token := _DefaultPool())
    check(lib.SetIntraOpNumThreads(native, threads))
    if is_parallel:
        inter_threads = options.inter_threads or default_threads("ORT_INTER_OP_NUM_THREADS")
        check(lib.SetInterOpNumThreads(native, inter_threads))
    return Pool(threads or usable_cores(), _brief_spinning(options), token)


def _brief_spinning(options: Options) -> dict[str, str]:
    """Config entries that make each kind of worker rest, unless the user has set its spinning."""
    prefixes = [
        prefix
        for prefix in ("session.intra_op", "session.inter_op")
        if f"{prefix}.allow_spinning" not in options.config
    ]
    if quirks.can_limit_spinning(runtime().version):
        return {f"{prefix}.spin_duration_us": str(_SPIN_MICROSECONDS) for prefix in prefixes}
    return {_STOP_AFTER_EACH_RUN: "1"} if "session.intra_op" in prefixes else {}


def _has_shared_pool() -> bool:
    """A forked child has the pool, but none of its workers."""
    return os.getpid() == runtime().process and _environment_has_a_pool()


@cache
def _environment_has_a_pool() -> bool:
    """It may not, if another user of the library made it first. Only trying it out can tell."""
    from ort_cffi.model.building import one_node_model

    model = one_node_model("Identity", {"x": np.dtype(np.float32)})
    options = create(lib.CreateSessionOptions)
    check(lib.DisablePerSessionThreads(options.pointer))
    check(lib.SetSessionLogSeverityLevel(options.pointer, lib.ORT_LOGGING_LEVEL_FATAL))
    try:
        create(lib.CreateSessionFromArray, runtime().env, model, len(model), options.pointer)
    except OrtError:
        return False
    return True
