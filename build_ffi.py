"""Turn the trimmed header into the extension module: cffi, out of line, in API mode."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

from cffi import FFI

ROOT = Path(__file__).parent
HEADER = ROOT / "headers" / "onnxruntime_c_api.h"
LOOPS = ROOT / "ort_cffi" / "native" / "loops.c"

# Each table's struct, and the global that points to it once the runtime is open.
TABLES = {
    "OrtApi": "main_table",
    "OrtModelEditorApi": "editor_table",
    "OrtCompileApi": "compile_table",
    "OrtInteropApi": "interop_table",
}

# Each function that the runtime calls back, and the header's name for its type.
CALLBACKS = {
    "on_log": "OrtLoggingFunction",
    "on_create_kernel": "CreateKernelV2",
    "on_compute": "KernelComputeV2",
}

POINTER = r"^\s*(?:typedef )?(?P<result>[^(;]+?)\(\*(?P<name>{})\)\((?P<parameters>.*)\);$"


def declarations(header: str) -> str:
    """The header as cffi can parse it: no directives, and nothing that needs linking."""
    header = re.sub(r"^#(?!define ORT_API_VERSION).*\n", "", header, flags=re.MULTILINE)
    header = re.sub(r"^(?!typedef)\w.*\);\n", "", header, flags=re.MULTILINE)
    # Whether `1 << 31` is negative is for the compiler to say.
    header = re.sub(r"= 1 << 31\b", "= ...", header)
    path_character = "wchar_t" if sys.platform == "win32" else "char"
    return f"typedef {path_character} ORTCHAR_T;\n{header}"


def slots(header: str, struct: str) -> Iterator[re.Match[str]]:
    body = header.split(f"\nstruct {struct} {{\n")[1].split("\n};")[0]
    for line in body.removeprefix("  uint32_t version;\n").splitlines():
        slot = re.match(POINTER.format(r"\w+"), line)
        if slot is None:
            raise ValueError(f"cannot read this slot of {struct}: {line}")
        yield slot


def parameter_names(parameters: str) -> list[str]:
    # `void (*fn)(void *, size_t)` is named like `void *fn`, and `char *names[]` like `char *names`.
    plain = re.sub(r"\(\*(\w+)\)\([^)]*\)", r"\1", parameters).replace("[]", "")
    return [] if plain == "void" else re.findall(r"(\w+)(?:,|$)", plain)


def forwarder(slot: re.Match[str], table: str) -> str:
    """A direct call to a slot. cffi would call the pointer through libffi, at twice the cost."""
    result, name, parameters = slot.group("result", "name", "parameters")
    call = f"{table}->{name}({', '.join(parameter_names(parameters))});"
    statement = call if result.strip() == "void" else f"return {call}"
    return f"static {result}{name}({parameters}) {{ {statement} }}\n"


def described_operator(header: str) -> str:
    """The runtime learns about a custom operator through calls. Forward each to a field."""
    fields, forwarders = "", ""
    for slot in slots(header, "OrtCustomOp"):
        result, name, parameters = slot.group("result", "name", "parameters")
        if name.startswith("Get") and parameters.startswith("const struct OrtCustomOp *op"):
            star, index = ("*", "[index]") if "index" in parameters else ("", "")
            fields += f"  {result}{star}{name};\n"
            answer = f"return ((const DescribedOp *)op)->{name}{index};"
            forwarders += f"static {result}answer_{name}({parameters}) {{ {answer} }}\n"
    struct = f"typedef struct {{\n  OrtCustomOp op;\n  void *owner;\n{fields}}} DescribedOp;\n"
    return struct + forwarders


def callback(header: str, name: str, pointer_name: str) -> str:
    [(result, _, parameters)] = re.findall(POINTER.format(pointer_name), header, flags=re.MULTILINE)
    return f'extern "Python" {result}{name}({parameters});\n'


def interface(source: str) -> str:
    """The structs, globals and function heads of our own C source."""
    source = re.sub(r"/\*.*?\*/|^#[^\n]*", "", source, flags=re.DOTALL | re.MULTILINE)
    source = re.sub(r"\) \{(?: [^\n]* \}$|\n.*?^\})", ");", source, flags=re.DOTALL | re.MULTILINE)
    return re.sub(r"^static (?=[^(]*;)", "extern ", source, flags=re.MULTILINE)


def make_builder() -> FFI:
    header = HEADER.read_text(encoding="utf-8")
    source = "".join(
        f"static const {struct} *{table};\n"
        + "".join(forwarder(slot, table) for slot in slots(header, struct))
        for struct, table in TABLES.items()
    )
    source += described_operator(header) + LOOPS.read_text(encoding="utf-8")
    callbacks = "".join(callback(header, *names) for names in CALLBACKS.items())

    builder = FFI()
    builder.cdef(declarations(header) + interface(source) + callbacks)
    builder.set_source("ort_cffi.native._ffi", header.replace("#pragma once", "") + source)
    return builder


ffibuilder = make_builder()
