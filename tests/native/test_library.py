"""The header, the build, opening the runtime, and telemetry."""

import os
import re
import shutil
import sys

import numpy as np
import pytest

import ort_cffi as ort
from ort_cffi import capi
from ort_cffi.native import library
from ort_cffi.native.cores import allowed_cores
from ort_cffi.native.quirks import plain_cause

from support import ROOT, isolated, linux_only, run_process, unavailable

BARE = "import os, sys, ort_cffi as ort\n"


def test_tables_have_every_slot():
    tables = capi.api, capi.editor, capi.compiler, capi.interop
    assert [len(capi.ffi.typeof(table).item.fields) for table in tables] == [415, 20, 14, 11]
    assert all(hasattr(capi.lib, name) for table in tables for name in dir(table))


def test_header_holds_declarations_only():
    body = (ROOT / "headers/onnxruntime_c_api.h").read_text().split("#endif\n", 1)[1]
    assert not re.search(r"/\*|//|#|\)\s*\{", body)


def test_raw_api_reaches_the_last_slot():
    ffi, api = capi.ffi, capi.api
    allocator, value = ffi.new("OrtAllocator **"), ffi.new("OrtValue **")
    capi.check(api.GetAllocatorWithDefaultOptions(allocator))
    capi.check(api.CreateTensorAsOrtValue(allocator[0], ffi.new("int64_t[]", [2, 3]), 2, 1, value))
    code, dims, rank = (
        ffi.new("ONNXTensorElementDataType *"),
        ffi.new("int64_t **"),
        ffi.new("size_t *"),
    )
    capi.check(api.GetTensorElementTypeAndShapeDataReference(value[0], code, dims, rank))
    assert ffi.unpack(dims[0], rank[0]) == [2, 3]
    api.ReleaseValue(value[0])
    with pytest.raises(ort.OrtError, match="broken"):
        capi.check(api.CreateStatus(1, b"broken"))


def test_every_public_name_exists():
    assert all(getattr(ort, name).__name__ == name for name in ort.__all__)


def test_import_opens_nothing_and_use_never_imports_the_official_package():
    code = """
        from ort_cffi.native import lib
        assert not lib.main_table
        assert ort.runtime_version().startswith("1.")
        assert not {"onnxruntime", "ml_dtypes", "logging", "asyncio"} & set(sys.modules)
    """
    isolated(code, BARE)


@pytest.mark.parametrize(
    ("platform", "name"),
    [
        ("linux", "libonnxruntime.so.1.32.0"),
        ("darwin", "libonnxruntime.1.32.0.dylib"),
        ("win32", "onnxruntime.dll"),
    ],
)
def test_file_name_on_each_platform(tmp_path, platform, name):
    for other in name, "libonnxruntime_providers_shared.so", "onnxruntime_providers_shared.dll":
        (tmp_path / other).touch()
    assert library.library_in(str(tmp_path), platform) == str(tmp_path / name)


@pytest.mark.parametrize(
    ("path", "cause"),
    [
        ("/no/such.so", "Cannot open"),
        (__file__, "Cannot open"),
        (np._core._multiarray_umath.__file__, "not ONNX Runtime"),
    ],
)
def test_bad_library_names_the_fix_and_can_be_replaced(path, cause):
    code = f"""
        try:
            ort.devices()
        except ort.LibraryError as error:
            print(error)
        ort.configure(library={library.default_library()!r})
        print(ort.runtime_version())
    """
    error, version = isolated(code, BARE, env={"ORT_CFFI_LIBRARY": path}).stdout.splitlines()
    assert cause in error and "pip install" in error
    assert version == ort.runtime_version()


@pytest.mark.parametrize(
    "call",
    [
        "ort.Tensor(['a'])",
        "ort.Tensor.empty([1], 'f')",
        "ort.Tensor.from_address(0, [0], 'f')",
        "ort.Value({1: 2})",
        "ort.RunOptions(tag='a')",
        "ort.SharedWeights({'w': ['a']})",
        "ort.available_providers()",
        "ort.set_log_level('error')",
        "ort.Adapter(b'x')",
        "ort.register_provider('x', sys.executable)",
        "ort.compile_model(b'x')",
        "ort.inspect_model(b'x')",
        "ort.Session(ort.Graph())",
    ],
)
def test_any_call_may_be_the_first(call):
    isolated(
        f"try: {call}\nexcept ort.OrtError as error: assert 'library' not in str(error)[:30]", BARE
    )


def test_old_library_is_refused():
    path = os.environ.get("ORT_CFFI_TEST_OLD_LIBRARY") or unavailable("needs a runtime before 1.24")
    done = isolated(f"ort.configure(library={path!r}); ort.devices()", BARE, check=False)
    assert re.search(r"LibraryError: .* 1\.23\.\d+, which is too old", done.stderr)
    assert "requested API version" not in done.stderr


def test_configure_conflicts():
    isolated("""
        ort.configure(name="mine", threads=1)
        ort.configure(name="mine")
        ort.devices()
        ort.configure(threads=1, log_level="warning", telemetry=False)
        for conflict in {"name": "other"}, {"threads": 2}, {"telemetry": True}, {"library": "x"}:
            with pytest.raises(ort.LibraryError, match="already"):
                ort.configure(**conflict)
        with pytest.raises(ort.InputError, match="'warning'"):
            ort.configure(log_level="warn")
    """)


@linux_only
@pytest.mark.parametrize("opt_in", [False, True])
def test_telemetry_leaves_no_trace_unless_asked_for(tmp_path, opt_in):
    # With no network at all, so that the opt-in cannot upload anything.
    cut_off = ["unshare", "--net", "--map-root-user"]
    if not shutil.which("unshare") or run_process([*cut_off, "true"], check=False).returncode:
        unavailable("needs a network namespace")
    if opt_in and ort.runtime_version().startswith("1.24"):
        pytest.skip("this runtime has no telemetry on Linux")
    code = f"{BARE}ort.configure(telemetry={opt_in}); ort.devices(); print(os.getenv('ORT_DISABLE_TELEMETRY'))"
    env = dict.fromkeys(["ORT_DISABLE_TELEMETRY", "CI", "GITHUB_ACTIONS", "XDG_CACHE_HOME"])
    done = run_process(
        [*cut_off, sys.executable, "-c", code],
        env=env | {"HOME": str(tmp_path), "TMPDIR": str(tmp_path)},
    )
    assert done.stdout == "None\n"
    assert bool(list(tmp_path.iterdir())) == opt_in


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


@pytest.mark.parametrize(
    ("detail", "plain"),
    [
        ("a.h:59 Compute Sizes differ", "Sizes differ"),
        ("/s/a.cc:2 ort::M::M(onnx::P&&, const std::v<int>&) Too new", "Too new"),
        (
            "/s/a.h:5 void ort::B::Add(long int) const axis == 1 || axis == n was false. No fit",
            "No fit",
        ),
        ("/s/a.h:5 T ort::F(T) [with T = long int] n > 0 was false. Empty", "Empty"),
        (
            "Non-zero status code returned while running Add node. Name:'n' Status Message: Bad",
            "Bad (in Add node 'n')",
        ),
        ("name \x1b[31m", "name \\x1b[31m"),
    ],
)
def test_messages_lead_with_the_cause(detail, plain):
    assert plain_cause(detail) == plain
