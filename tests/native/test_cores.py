"""How many cores the process may use."""

import os

import pytest

from ort_cffi.native.cores import allowed_cores

from support import linux_only, run_scenario


@linux_only
@pytest.mark.parametrize(
    ("files", "limit"),
    [
        ({"proc/self/cgroup": "0::/a/b", "sys/fs/cgroup/a/cpu.max": "100000 100000"}, 1),
        ({"proc/self/cgroup": "0::/", "sys/fs/cgroup/cpu.max": "20000 100000"}, 1),
        ({"proc/self/cgroup": "0::/", "sys/fs/cgroup/cpu.max": "max 100000"}, None),
        (
            {
                "proc/self/cgroup": "4:cpu,cpuacct:/docker/x",
                "sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us": "150000",
                "sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us": "100000",
            },
            1,
        ),
        *(
            (
                {
                    "proc/self/cgroup": f"5:memory:/x\n4:{listed}:/docker/x",
                    f"sys/fs/cgroup/{folder}/cpu.cfs_quota_us": "100000",
                    f"sys/fs/cgroup/{folder}/cpu.cfs_period_us": "100000",
                },
                1,
            )
            for listed in ("cpu,cpuacct", "cpuacct,cpu")
            for folder in ("cpuacct,cpu", "cpu,cpuacct", "cpu")
        ),
        (
            {
                f"sys/devices/system/cpu/cpu{n}/topology/thread_siblings_list": "0-511"
                for n in range(512)
            },
            1,
        ),
    ],
)
def test_allowed_cores(tmp_path, files, limit):
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert allowed_cores(str(tmp_path)) == (limit or len(os.sched_getaffinity(0)))


@linux_only
def test_threads_fit_the_affinity_mask():
    run_scenario("one_core")
