"""Turn the trimmed header into the extension module, and into that module's type stub.

setup.py has cffi build `ffibuilder`, out of line and in API mode. Running this file writes the stub.
Both come from one syntax tree, which has the runtime's header, loops.h and the C generated here.
"""

import re
import sys
from collections.abc import Iterator
from copy import deepcopy
from pathlib import Path

from cffi import FFI
from pycparser import CParser, c_ast, c_generator

ROOT = Path(__file__).parent
HEADER = ROOT / "headers" / "onnxruntime_c_api.h"
NATIVE = ROOT / "ort_cffi" / "native"
STUB = NATIVE / "_ffi.pyi"

# Each table's struct, and the global that points to it once the runtime is open.
TABLES = {
    "OrtApi": "main_table",
    "OrtModelEditorApi": "editor_table",
    "OrtCompileApi": "compile_table",
    "OrtInteropApi": "interop_table",
}

# Each Python function that the runtime calls, and the header's name for its type.
CALLBACKS = {
    "on_log": "OrtLoggingFunction",
    "on_create_kernel": "CreateKernelV2",
    "on_compute": "KernelComputeV2",
}

# The types that the headers take from elsewhere, and what they are in Python.
OUTSIDE_TYPES = {
    "bool": "bool",
    "size_t": "int",
    "uintptr_t": "int",
    "ORTCHAR_T": "bytes",
    **{f"{sign}int{bits}_t": "int" for sign in ("", "u") for bits in (8, 16, 32, 64)},
}
BUILT_IN_TYPES = {
    "int": "int",
    "float": "float",
    "double": "float",
    "char": "bytes",
    "void": "None",
}


def parse(source: str) -> list[c_ast.Node]:
    """The top-level nodes of some C, whose comments and directives are ignored."""
    source = re.sub(r"/\*.*?\*/|//[^\n]*|^#[^\n]*", "", source, flags=re.DOTALL | re.MULTILINE)
    outside = "".join(f"typedef int {name};" for name in OUTSIDE_TYPES)
    return list(CParser().parse(outside + source).ext[len(OUTSIDE_TYPES) :])


def as_c(node: c_ast.Node) -> str:
    return str(c_generator.CGenerator().visit(node))


def walk(*nodes: c_ast.Node) -> Iterator[c_ast.Node]:
    for node in nodes:
        yield node
        yield from walk(*node)


def struct_fields(nodes: list[c_ast.Node]) -> dict[str, list[c_ast.Decl]]:
    """The fields of every struct by its name. An opaque one has none."""
    structs: dict[str, list[c_ast.Decl]] = {}
    for node in walk(*nodes):
        if isinstance(node, c_ast.Struct):
            structs[node.name] = node.decls or structs.get(node.name, [])
    return structs


def pointed_function(declaration: c_ast.Node) -> c_ast.FuncDecl | None:
    """The function that a field or a typedef points to, if it points to one."""
    pointer = declaration.type
    if isinstance(pointer, c_ast.PtrDecl) and isinstance(pointer.type, c_ast.FuncDecl):
        return pointer.type
    return None


def parameters(function: c_ast.FuncDecl) -> list[c_ast.Decl]:
    """A function's parameters. The `void` of one that has none is the only kind with no name."""
    return [each for each in function.args.params if each.name] if function.args else []


def declare(name: str, kind: c_ast.Node) -> str:
    """The C that declares `name` as a function or variable of this type."""
    kind = deepcopy(kind)
    innermost = kind
    while not isinstance(innermost, c_ast.TypeDecl):
        innermost = innermost.type
    innermost.declname = name
    return as_c(c_ast.Decl(name, [], [], [], [], kind, None, None))


# The generated C.


def forwarders(table: str, slots: list[c_ast.Decl]) -> Iterator[str]:
    """A direct call to each slot. cffi would call the pointer through libffi, at twice the cost."""
    for slot in slots:
        function = pointed_function(slot)
        assert function, f"{slot.name} is not a function"
        arguments = ", ".join(each.name for each in parameters(function))
        keyword = "" if as_c(function.type) == "void" else "return "
        body = f"{keyword}{table}->{slot.name}({arguments});"
        yield f"static {declare(slot.name, function)} {{ {body} }}"


def described_operator(slots: list[c_ast.Decl]) -> Iterator[str]:
    """The runtime learns about a custom operator through calls. Each gets its answer from a field."""
    fields, answers = [], []
    for slot in slots:
        function = pointed_function(slot)
        names = [each.name for each in parameters(function)] if function else []
        if function is None or not slot.name.startswith("Get") or names[0] != "op":
            continue
        if "index" in names:
            fields.append(declare(slot.name, c_ast.PtrDecl([], function.type)))
            answer = f"{slot.name}[index]"
        else:
            fields.append(declare(slot.name, function.type))
            answer = slot.name
        body = f"return ((const DescribedOp *)op)->{answer};"
        answers.append(f"static {declare(f'answer_{slot.name}', function)} {{ {body} }}")
    yield "typedef struct DescribedOp { OrtCustomOp op; void *owner;"
    yield from (f"  {field};" for field in fields)
    yield "} DescribedOp;"
    yield from answers


def generated_source(header: list[c_ast.Node]) -> str:
    structs = struct_fields(header)
    lines = []
    for struct, table in TABLES.items():
        lines.append(f"static const {struct} *{table};")
        lines += forwarders(table, structs[struct])
    lines += described_operator(structs["OrtCustomOp"])
    return "\n".join(lines) + "\n"


# What Python sees.


def interface(source: str) -> list[c_ast.Node]:
    """The types, and our own globals and functions. The runtime's functions would need linking."""
    nodes = []
    for node in parse(source):
        if isinstance(node, c_ast.FuncDef):
            node = node.decl
        if not isinstance(node.type, c_ast.FuncDecl) or node.storage == ["static"]:
            nodes.append(node)
    return nodes


def callbacks(nodes: list[c_ast.Node]) -> Iterator[tuple[str, c_ast.FuncDecl]]:
    named = {
        node.name: node for node in walk(*nodes) if isinstance(node, c_ast.Decl | c_ast.Typedef)
    }
    for name, pointer_name in CALLBACKS.items():
        yield name, pointed_function(named[pointer_name])


def cffi_declarations(nodes: list[c_ast.Node]) -> str:
    nodes = deepcopy(nodes)
    for node in walk(*nodes):
        if isinstance(node, c_ast.Enumerator) and isinstance(node.value, c_ast.BinaryOp):
            # Whether `1 << 31` is negative is for the compiler to say.
            node.value = c_ast.ID("...")
        elif isinstance(node, c_ast.Decl) and node.storage == ["static"]:
            # cffi would take a static variable for a constant.
            node.storage = ["extern"]
    path_character = "wchar_t" if sys.platform == "win32" else "char"
    return "\n".join(
        [
            "#define ORT_API_VERSION ...",
            f"typedef {path_character} ORTCHAR_T;",
            as_c(c_ast.FileAST(nodes)),
            *(f'extern "Python" {declare(name, kind)};' for name, kind in callbacks(nodes)),
        ]
    )


# The type stub.

STUB_START = """\
# Generated by `python build_ffi.py`. Do not edit.
# The class of a struct stands for a pointer to it. A pointer to anything else is a `Pointer`.
# `ffi.new` has an overload for each C type, and the first that matches is meant.
# mypy: disable-error-code="overload-overlap, performance-limit"
from collections.abc import Callable, Iterator, Sequence
from typing import Literal, Self, overload

class CData:
    def __int__(self) -> int: ...

class Null(CData): ...

class Pointer[T](CData):
    def __getitem__(self, index: int) -> T: ...
    def __setitem__(self, index: int, value: T | Null) -> None: ...
    def __add__(self, count: int) -> Self: ...
    def __iter__(self) -> Iterator[T]: ...
    def __len__(self) -> int: ...

class CType:
    cname: str
    item: CType
    args: tuple[CType, ...]

class FFI:
    NULL: Null
    def addressof(self, owner: CData | Lib, name: str = ...) -> CData: ...
    def buffer(self, data: CData, size: int = ...) -> memoryview: ...
    def def_extern[F: Callable[..., object]](
        self, *, onerror: Callable[..., object]
    ) -> Callable[[F], F]: ...
    def from_handle(self, handle: CData) -> object: ...
    def gc(self, data: CData, destructor: Callable[[CData], object]) -> CData: ...
    def memmove(self, target: object, source: object, size: int) -> None: ...
    def new_handle(self, value: object) -> CData: ...
    def string(self, text: Pointer[bytes]) -> bytes: ...
    def typeof(self, value: object) -> CType: ...
    @overload
    def from_buffer(self, data: object, /) -> Pointer[bytes]: ...
    @overload
    def from_buffer(self, kind: Literal["int64_t[]"], data: object, /) -> Pointer[int]: ...
    @overload
    def unpack(self, array: Pointer[bytes], length: int) -> bytes: ...
    @overload
    def unpack[T](self, array: Pointer[T], length: int) -> list[T]: ...
"""


class StubWriter:
    """Gives each C declaration the Python types that cffi takes and returns for it."""

    def __init__(self, nodes: list[c_ast.Node]) -> None:
        self._nodes = nodes
        self._structs = struct_fields(nodes)
        self._typedefs = {node.name: node.type for node in nodes if isinstance(node, c_ast.Typedef)}

    def stub(self) -> str:
        lines = [
            *self._typed_by_name("new", "init: object = ..."),
            *self._typed_by_name("cast", "value: CData | int"),
        ]
        for name, fields in self._structs.items():
            lines += [
                "",
                f"class {name}(CData):",
                *(map(self._member, fields) if fields else ["    ..."]),
            ]

        # The forwarders have the signatures of the tables' slots.
        inherited = {slot.name for struct in TABLES for slot in self._structs[struct]}
        own = [node for node in self._nodes if isinstance(node, c_ast.Decl) and node.name]
        constants = [node.name for node in walk(*self._nodes) if isinstance(node, c_ast.Enumerator)]
        lines += ["", f"class Lib({', '.join(TABLES)}):"]
        lines += [f"    {name}: int" for name in ["ORT_API_VERSION", *constants]]
        lines += [f"    {name}: CData" for name in CALLBACKS]
        lines += [self._member(node) for node in own if node.name not in inherited]
        return STUB_START + "\n".join([*lines, "", "ffi: FFI", "lib: Lib", ""])

    def _typed_by_name(self, method: str, parameter: str) -> Iterator[str]:
        """Overloads of a method of `ffi` whose result depends on the C type that it is given."""
        spellings = {
            "Pointer[CData]": ["void **", "void *[]"],
            "Pointer[Pointer[bytes]]": ["char **", "char *[]"],
        }
        spellings["Pointer[Pointer[Pointer[bytes]]]"] = ["char ***"]
        for name in [*BUILT_IN_TYPES, *OUTSIDE_TYPES, *self._typedefs]:
            kind = c_ast.TypeDecl(None, [], None, c_ast.IdentifierType([name]))
            pointer = self._given(c_ast.PtrDecl([], kind))
            spellings.setdefault(pointer, []).extend([f"{name} *", f"{name}[]"])
            if pointer in self._structs and method == "new":
                spellings[f"Pointer[{pointer}]"] = [f"{name} **", f"{name} *[]"]
        kinds = {f"Literal{names}": result for result, names in spellings.items()}
        for kind, result in (kinds | {"str | CType": "CData"}).items():
            yield "    @overload"
            yield f"    def {method}(self, kind: {kind}, {parameter}) -> {result}: ..."

    def _member(self, declaration: c_ast.Decl) -> str:
        function = pointed_function(declaration) or declaration.type
        if not isinstance(function, c_ast.FuncDecl):
            return f"    {declaration.name}: {self._given(declaration.type)}"
        taken = [f"{each.name}_: {self._taken(each.type)}" for each in parameters(function)]
        signature = ", ".join(["self", *taken, "/"])
        return f"    def {declaration.name}({signature}) -> {self._given(function.type)}: ..."

    def _given(self, kind: c_ast.Node) -> str:
        """The Python type in which cffi gives a value of this C type."""
        match kind:
            case c_ast.PtrDecl() | c_ast.ArrayDecl():
                target = self._given(kind.type)
                if target in ("None", "function"):
                    return "CData"
                is_struct = target in self._structs and not self._is_pointer(kind.type)
                return target if is_struct else f"Pointer[{target}]"
            case c_ast.TypeDecl():
                return self._given(kind.type)
            case c_ast.IdentifierType(names=[*_, name]) if name in self._typedefs:
                return self._given(self._typedefs[name])
            case c_ast.IdentifierType(names=[*_, name]):
                return (BUILT_IN_TYPES | OUTSIDE_TYPES).get(name, "int")
            case c_ast.Struct():
                return str(kind.name)
            case c_ast.Enum():
                return "int"
        return "function"

    def _is_pointer(self, kind: c_ast.Node) -> bool:
        if isinstance(kind, c_ast.TypeDecl) and isinstance(kind.type, c_ast.IdentifierType):
            kind = self._typedefs.get(kind.type.names[-1], kind)
        return isinstance(kind, c_ast.PtrDecl)

    def _taken(self, kind: c_ast.Node) -> str:
        """The Python types that cffi takes for a parameter of this C type."""
        given = self._given(kind)
        if given == "CData":
            return "CData | bytes"
        if given == "Pointer[bytes]":
            return f"{given} | bytes | Null" + " | str" * ("ORTCHAR_T" in as_c(kind))
        if given.startswith("Pointer["):
            return f"{given} | Sequence{given.removeprefix('Pointer')} | Null"
        return f"{given} | Null" if given in self._structs else given


def own_declarations() -> str:
    """The runtime's header, followed by all the C of ours that Python can reach."""
    header = HEADER.read_text(encoding="utf-8").replace("#pragma once", "")
    return header + generated_source(parse(header)) + (NATIVE / "loops.h").read_text("utf-8")


def stub() -> str:
    return StubWriter(interface(own_declarations())).stub()


def make_builder() -> FFI:
    declarations = own_declarations()
    builder = FFI()
    builder.cdef(cffi_declarations(interface(declarations)))
    source = declarations + (NATIVE / "loops.c").read_text(encoding="utf-8")
    builder.set_source("ort_cffi.native._ffi", source)
    return builder


ffibuilder = make_builder()

if __name__ == "__main__":
    STUB.write_text(stub(), encoding="utf-8")
