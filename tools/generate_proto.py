"""Derive proto.py and proto.pyi in ort_cffi/model from onnx.proto. It needs grpcio-tools.

    python tools/generate_proto.py

The module that protoc writes would refuse any protobuf older than itself, and would register its
messages in the pool that the whole process shares. So we keep only protoc's description of the
messages and its type stubs, and make the classes in a pool of our own.
"""

import subprocess
import sys
import tempfile
from base64 import b64encode
from itertools import batched
from pathlib import Path

from google.protobuf.descriptor_pb2 import FileDescriptorSet

FOLDER = Path(__file__).resolve().parent.parent / "ort_cffi" / "model"
_NOTICE = "# Written by tools/generate_proto.py from onnx.proto. Do not edit.\n"
_MODULE = '''"""The messages of ONNX's file format. Importing this imports protobuf, which is slow."""

from binascii import a2b_base64

from google.protobuf import descriptor_pool, message_factory

DESCRIPTOR = descriptor_pool.DescriptorPool().AddSerializedFile(
    a2b_base64(
{description}
    )
)
_messages = DESCRIPTOR.message_types_by_name

{classes}
'''


def generate() -> dict[str, str]:
    """The text of each derived file, by its name."""
    with tempfile.TemporaryDirectory() as out:
        protoc = [sys.executable, "-m", "grpc_tools.protoc", f"--proto_path={FOLDER}"]
        targets = [f"--descriptor_set_out={out}/description", f"--pyi_out={out}"]
        subprocess.run([*protoc, *targets, "onnx.proto"], check=True)
        [file] = FileDescriptorSet.FromString(Path(out, "description").read_bytes()).file
        stubs = Path(out, "onnx_pb2.pyi").read_text()
    for message in file.message_type:
        for field in message.field:
            field.ClearField("json_name")
    lines = batched(b64encode(file.SerializeToString()).decode(), 88, strict=False)
    module = _MODULE.format(
        description="\n".join(f'        "{"".join(line)}"' for line in lines),
        classes="\n".join(
            f'{each.name} = message_factory.GetMessageClass(_messages["{each.name}"])'
            for each in file.message_type
        ),
    )
    return {
        "proto.py": _NOTICE + module,
        "proto.pyi": f"{_NOTICE}# ruff: noqa\n# fmt: off\n# mypy: disable-error-code=type-arg\n{stubs}",
    }


if __name__ == "__main__":
    for name, text in generate().items():
        (FOLDER / name).write_text(text)
