"""Our own description of ONNX's messages, and what is derived from it."""

import re
import sys

import onnx
import pytest

from ort_cffi.model import proto

import models
from support import need, run_process


def test_the_derived_files_are_up_to_date():
    need("grpc_tools")
    import generate_proto

    made = generate_proto.generate()
    assert made["proto.py"] == (generate_proto.FOLDER / "proto.py").read_text()
    # Each release of protoc spells types in its own way, so only the stubs' fields are compared.
    fields = re.compile(r"__slots__ = .*").findall
    assert fields(made["proto.pyi"]) == fields((generate_proto.FOLDER / "proto.pyi").read_text())


def test_each_field_is_as_onnx_has_it():
    pairs, seen = [(proto.ModelProto.DESCRIPTOR, onnx.ModelProto.DESCRIPTOR)], set()
    for ours, theirs in pairs:
        for field in ours.fields:
            if (key := (theirs.full_name, field.name)) in seen or field.name == "omitted":
                continue
            seen.add(key)
            other = theirs.fields_by_name[field.name]
            assert (field.number, field.has_presence) == (other.number, other.has_presence)
            assert (field.type, other.type) in [
                (other.type,) * 2,
                (field.TYPE_BYTES, field.TYPE_STRING),
            ]
            if field.message_type:
                pairs.append((field.message_type, other.message_type))
    assert len(seen) > 70


@pytest.mark.parametrize("implementation", ["upb", "python"])
def test_a_plain_load_needs_no_protobuf_and_an_edit_works_with_either_kind(
    implementation, tmp_path
):
    (path := tmp_path / "m.onnx").write_bytes(models.perceptron(100, 100, 2).SerializeToString())
    program = """if True:
        import sys, numpy as np, ort_cffi as ort
        x = np.ones((1, 100), "f")
        plain = ort.Session(sys.argv[1])(x)
        assert "google.protobuf" not in sys.modules
        assert np.allclose(ort.Session(sys.argv[1], expose="all")(x)[0], plain[0])
        import onnx
        onnx.checker.check_model(onnx.load(sys.argv[1]))
    """
    env = {"PROTOCOL_BUFFERS_PYTHON_IMPLEMENTATION": implementation}
    run_process([sys.executable, "-c", program, path], env=env)
