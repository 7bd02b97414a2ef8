"""The header, and the extension that is built from it."""

import importlib.util
import re

import pytest

import ort_cffi as ort
from ort_cffi import capi

from support import ROOT

specification = importlib.util.spec_from_file_location("build_ffi", ROOT / "build_ffi.py")
build_ffi = importlib.util.module_from_spec(specification)
specification.loader.exec_module(build_ffi)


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


def test_the_stub_is_what_the_header_gives():
    assert build_ffi.stub() == build_ffi.STUB.read_text(encoding="utf-8")


def test_the_layout_of_our_c_does_not_matter():
    source = build_ffi.own_declarations()
    reflowed = source.replace(" {", "\n{").replace(", ", ",\n  ").replace(";\n", "; // Why.\n")
    assert build_ffi.StubWriter(build_ffi.interface(reflowed)).stub() == build_ffi.stub()
