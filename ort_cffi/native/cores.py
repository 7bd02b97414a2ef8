"""How many threads this process can keep busy. The runtime's default counts the whole machine."""

import math
import os
import sys


def usable_cores() -> int:
    """Count the cores that this process can keep busy.

    On Linux these are the physical cores that the affinity mask and the cgroup quota allow.
    Elsewhere they are all the logical ones.

    Examples:
        >>> ort.usable_cores() >= 1
        True
    """
    return allowed_cores() or os.cpu_count() or 1


def allowed_cores(root: str = "/") -> int | None:
    """The physical cores that the affinity mask and the cgroup quota allow; None off Linux."""
    if sys.platform != "linux":
        return None
    topology = os.path.join(root, "sys/devices/system/cpu/cpu{}/topology/thread_siblings_list")
    cores = {_read(topology.format(cpu)) or cpu for cpu in os.sched_getaffinity(0)}
    return max(1, min([len(cores), *_quotas(root)]))


def _quotas(root: str) -> list[int]:
    """The CPU limits of this process's cgroups and their ancestors, in either cgroup version."""
    quotas = []
    for line in _read(os.path.join(root, "proc/self/cgroup")).splitlines():
        _, controllers, group = line.split(":", 2)
        parts = group.split("/")
        for depth in range(1, len(parts) + 1):
            folder = os.path.join(root, "sys/fs/cgroup", controllers, *parts[:depth])
            files = ("cpu.cfs_quota_us", "cpu.cfs_period_us") if controllers else ("cpu.max",)
            limit = " ".join(_read(os.path.join(folder, name)) for name in files).split()
            if len(limit) == 2 and limit[0].isdigit():
                quotas.append(math.floor(int(limit[0]) / int(limit[1])))
    return quotas


def _read(path: str) -> str:
    try:
        with open(path, encoding="utf-8", errors="surrogateescape") as file:
            return file.read()
    except OSError:
        return ""
