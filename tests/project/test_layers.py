"""Imports point one way, down this list."""

import ast

from support import ROOT

LAYERS = [
    ["compat", "cli"],
    ["__init__"],
    ["authoring", "capi"],
    ["session"],
    ["running"],
    ["loading"],
    ["values"],
    ["hardware"],
    ["native"],
    ["onnx_format"],
    ["types"],
    ["errors"],
]
DEPTHS = {name: depth for depth, names in enumerate(LAYERS) for name in names}


def imports(node):
    """Those made at run time, also inside functions."""
    if isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING":
        return
    if isinstance(node, ast.Import):
        yield from (alias.name for alias in node.names)
    elif isinstance(node, ast.ImportFrom):
        yield from (f"{node.module}.{alias.name}" for alias in node.names)
    for child in ast.iter_child_nodes(node):
        yield from imports(child)


def edges():
    for path in (ROOT / "ort_cffi").rglob("*.py"):
        importer = path.relative_to(ROOT / "ort_cffi").parts[0].removesuffix(".py")
        yield from (
            (importer, name) for name in imports(ast.parse(path.read_text(encoding="utf-8")))
        )


def layer(name):
    part = [*name.split("."), ""][1]
    return part if part in DEPTHS else "__init__"


def test_imports_point_down():
    ours = {(importer, layer(name)) for importer, name in edges() if name.startswith("ort_cffi")}
    assert len(ours) > 30
    assert {(a, b) for a, b in ours if a != b and DEPTHS[a] >= DEPTHS[b]} == set()


def test_only_the_native_layer_imports_the_extension_and_none_the_official_package():
    assert {importer for importer, name in edges() if "._ffi" in name} == {"native"}
    assert not [name for _, name in edges() if name.split(".")[0] in ("onnx", "onnxruntime")]
