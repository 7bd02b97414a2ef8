"""How many threads this process can keep busy. The runtime's default counts the whole machine."""

import os
import sys
from functools import lru_cache
from itertools import product

from ort_cffi.errors import LibraryError
from ort_cffi.types.arguments import as_thread_count
from ort_cffi.types.paths import text_of


def usable_cores() -> int:
    """Count the cores that this process can keep busy.

    On Linux these are the physical cores that the affinity mask and the cgroup quota allow.
    Elsewhere they are all the logical ones.

    Examples:
        >>> ort.usable_cores() >= 1
        True
    """
    return _current_cores() or os.cpu_count() or 1


def default_threads(variable: str) -> int:
    """The size of a pool: what the runtime's variable says, or the cores. Zero leaves it open."""
    text = os.environ.get(variable, "").strip() or "0"
    if not text.isdecimal():
        raise LibraryError(f"{variable} must be a number of threads, but it is {text!r}.")
    return as_thread_count(variable, int(text)) if int(text) else _current_cores() or 0


def _current_cores() -> int | None:
    return _cores_under(frozenset(os.sched_getaffinity(0))) if sys.platform == "linux" else None


@lru_cache(maxsize=1)
def _cores_under(mask: frozenset[int]) -> int | None:
    """Counting takes as long as loading a small model, so it is done again only for a new mask."""
    return allowed_cores()


def allowed_cores(root: str = "/") -> int | None:
    """The physical cores that the affinity mask and the cgroup quota allow; None off Linux."""
    if sys.platform != "linux":
        return None
    topology = os.path.join(root, "sys/devices/system/cpu/cpu{}/topology/thread_siblings_list")
    cores = {text_of(topology.format(cpu)) or cpu for cpu in os.sched_getaffinity(0)}
    return max(1, min([len(cores), *_quotas(root)]))


def _quotas(root: str) -> list[int]:
    """The CPU limits of this process's cgroups and their ancestors, in either cgroup version."""
    quotas = []
    for line in text_of(os.path.join(root, "proc/self/cgroup")).splitlines():
        _, controllers, group = line.split(":", 2)
        if not controllers:
            mounts, files = {""}, ["cpu.max"]
        elif "cpu" in (names := controllers.split(",")):
            # In version 1, the kernel and the folder may list the controllers in different orders.
            mounts = {"cpu", controllers, ",".join(reversed(names))}
            files = ["cpu.cfs_quota_us", "cpu.cfs_period_us"]
        else:
            continue
        parts = group.split("/")
        for mount, depth in product(mounts, range(1, len(parts) + 1)):
            folder = os.path.join(root, "sys/fs/cgroup", mount, *parts[:depth])
            limit = " ".join(text_of(os.path.join(folder, name)) for name in files).split()
            if len(limit) == 2 and limit[0].isdigit():
                quotas.append(int(limit[0]) // int(limit[1]))
    return quotas
