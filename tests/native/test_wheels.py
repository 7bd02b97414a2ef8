"""Which library is chosen, among the wheels of the runtime and our own copy."""

import json
import shutil
import sys
from pathlib import Path

import pytest

import ort_cffi as ort
from ort_cffi.native import library, runtime

from support import ROOT, run_process

pytestmark = pytest.mark.filterwarnings("error")


class Site:
    """A folder of installed packages, laid out as pip does it."""

    def __init__(self, folder):
        self.folder = folder
        self.capi = folder / "onnxruntime" / "capi"

    def install(self, name, version, file="libonnxruntime.so.{}", content=None):
        self.capi.mkdir(parents=True, exist_ok=True)
        (self.capi.parent / "__init__.py").touch()
        files = {
            "build_and_package_info.py": f"package_name = '{name}'\n__version__ = '{version}'\n".encode(),
            "libonnxruntime_providers_shared.so": b"",
            "onnxruntime_providers_shared.dll": b"",
            file.format(version): content or name.encode(),
        }
        for each, data in files.items():
            (self.capi / each).write_bytes(data)
        rows = [f"onnxruntime/capi/{each},sha256=x,{len(data)}" for each, data in files.items()]
        self.record(name, version, rows)
        return str(self.capi / file.format(version))

    def record(self, name, version, rows):
        info = self.folder / f"{name.replace('-', '_')}-{version}.dist-info"
        info.mkdir()
        (info / "RECORD").write_text("\n".join(rows))

    def strip_records(self):
        for info in self.folder.glob("*.dist-info"):
            shutil.rmtree(info)


@pytest.fixture
def site(tmp_path, monkeypatch):
    others = [entry for entry in sys.path if not Path(entry, "onnxruntime").is_dir()]
    monkeypatch.setattr(sys, "path", [str(tmp_path), *others])
    monkeypatch.delenv("ORT_CFFI_LIBRARY", raising=False)
    return Site(tmp_path)


@pytest.fixture(autouse=True)
def bundled(tmp_path_factory, monkeypatch):
    path = tmp_path_factory.mktemp("bundled") / "libonnxruntime.so.1.30.0"
    path.touch()
    monkeypatch.setattr(library, "BUNDLED", str(path.parent))
    return str(path)


def test_the_order_of_preference(site, bundled, monkeypatch):
    assert library.choose_library(None) == (bundled, "It comes with ort_cffi.", ())
    installed = site.install("onnxruntime", "1.24.4")
    sys.path_importer_cache.pop(str(site.folder))
    reason = "It belongs to the installed onnxruntime 1.24.4."
    assert library.choose_library(None) == (installed, reason, ())
    monkeypatch.setenv("ORT_CFFI_LIBRARY", "named")
    assert library.choose_library(None).path == "named"
    assert library.choose_library("configured").path == "configured"


@pytest.mark.parametrize("has_records", [True, False])
@pytest.mark.parametrize(
    "file", ["libonnxruntime.so.{}", "libonnxruntime.{}.dylib", "onnxruntime.dll"]
)
def test_a_leftover_library_is_ignored(site, file, has_records):
    site.install("onnxruntime", "1.99.0", file)
    site.strip_records()
    own = site.install("onnxruntime-gpu", "1.24.1", file)
    if not has_records:
        site.strip_records()
    assert library.installed_library()[:2] == (
        own,
        "It belongs to the installed onnxruntime-gpu 1.24.1.",
    )


def test_an_accelerated_wheel_comes_before_a_newer_plain_one(site):
    accelerated = site.install("onnxruntime-openvino", "1.24.1")
    site.install("onnxruntime", "1.32.0")
    assert library.installed_library().path == accelerated


@pytest.mark.parametrize("file", ["libonnxruntime.so.{}", "onnxruntime.dll"])
@pytest.mark.parametrize("earlier", ["1.23.2", "1.31.0"])
def test_an_upgrade_with_target_leaves_a_record_that_is_ignored(site, earlier, file):
    site.install("onnxruntime-gpu", earlier, file, b"earlier")
    shutil.rmtree(site.capi.parent)
    own = site.install("onnxruntime-gpu", "1.32.0", file)
    reason = "It belongs to the installed onnxruntime-gpu 1.32.0."
    assert library.installed_library() == (own, reason, ())


def test_plugins_are_not_runtimes(site):
    plain = site.install("onnxruntime", "1.32.0")
    site.record("onnxruntime-ep-webgpu", "0.5.0", ["onnxruntime_ep_webgpu/__init__.py,,"])
    assert library.installed_library()[::2] == (plain, ())


def test_too_old_a_plain_wheel_is_passed_over_quietly(site, bundled):
    site.install("onnxruntime", "1.23.2")
    chosen = library.installed_library()
    assert chosen.path == bundled
    assert chosen.passed_over == ("onnxruntime 1.23.2 is too old: the oldest that works is 1.24.",)


@pytest.mark.parametrize(
    ("version", "file", "fault"),
    [
        ("1.23.2", "libonnxruntime.so.{}", "is too old"),
        ("1.9.0", "other.so", "is too old"),
        ("1.24.1", "other.so", "lacks the runtime's library"),
    ],
)
def test_passing_over_an_accelerated_wheel_warns(site, bundled, version, file, fault):
    site.install("onnxruntime-gpu", version, file)
    with pytest.warns(RuntimeWarning, match=f"onnxruntime-gpu {version}, which {fault}.*install"):
        assert library.installed_library().path == bundled


def test_an_overwritten_library_belongs_to_the_wheel_that_wrote_it(site):
    site.install("onnxruntime-gpu", "1.32.0")
    site.install("onnxruntime", "1.32.0")
    with pytest.warns(RuntimeWarning, match="overwritten by onnxruntime 1.32.0"):
        assert library.installed_library().reason.endswith("installed onnxruntime 1.32.0.")


def test_a_patched_library_still_belongs_to_its_wheel(site):
    path = site.install("onnxruntime-gpu", "1.32.0")
    Path(path).write_bytes(b"patched")
    assert library.installed_library().path == path


def test_having_no_library_names_the_fix(site, bundled):
    Path(bundled).unlink()
    site.install("onnxruntime", "1.23.2")
    with pytest.raises(ort.LibraryError, match=r"1\.23\.2 is too old.*pip install"):
        library.installed_library()


def test_the_report_shows_the_library_and_why(tmp_path):
    site, real = Site(tmp_path), Path(runtime().library)
    site.install("onnxruntime-gpu", "1.20.0")
    path = site.install("onnxruntime", ort.runtime_version(), real.name, real.read_bytes())
    command = [sys.executable, ROOT / "tools/inspect_model.py", "--devices"]
    env = {"PYTHONPATH": str(tmp_path), "ORT_CFFI_LIBRARY": None}

    done = run_process([*command, "--json"], env=env)
    assert "RuntimeWarning" in done.stderr and "onnxruntime-gpu 1.20.0" in done.stderr
    report = json.loads(done.stdout)["runtime"]
    assert report == {
        "version": ort.runtime_version(),
        "path": path,
        "reason": f"It belongs to the installed onnxruntime {ort.runtime_version()}.",
        "passed_over": ["onnxruntime-gpu 1.20.0 is too old: the oldest that works is 1.24."],
    }
    text = run_process(command, env=env).stdout
    assert all(part in text for part in [path, report["reason"], *report["passed_over"]])
