"""The folders are the layers, and imports point one way, down this list."""

import ast
import functools
import graphlib
import re

import ort_cffi as ort

from support import ROOT

PACKAGE = ROOT / "ort_cffi"
LAYERS = [
    ["compat", "cli"],
    ["__init__"],
    ["serving", "debugging"],
    ["authoring", "migration", "capi"],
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
ROOT_MODULES = {"__init__", "session", "errors", "capi"}
# These layers do only what a user could do.
ON_THE_PUBLIC_INTERFACE = {"serving", "debugging"}


@functools.cache
def modules():
    """The path of each module, by its dotted name."""
    return {
        ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
        for path in PACKAGE.rglob("*.py")
    }


@functools.cache
def imports():
    """Each importer and a dotted name that it imports, be it for type checkers or in a function."""
    found = set()
    for importer, path in modules().items():
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Import):
                found |= {(importer, alias.name) for alias in node.names}
            elif isinstance(node, ast.ImportFrom):
                assert not node.level, f"{importer} has a relative import"
                found |= {(importer, f"{node.module}.{alias.name}") for alias in node.names}
    return found


def own_imports():
    return {(importer, name) for importer, name in imports() if name.startswith("ort_cffi")}


def module_of(name):
    """The module that a dotted name is, or is taken from."""
    if name in modules() or name.startswith("ort_cffi.native._ffi"):
        return name
    return name.rpartition(".")[0]


def layer_of(name):
    parts = module_of(name).split(".")
    return parts[1] if len(parts) > 1 else "__init__"


def test_the_folders_are_the_layers():
    assert {path.stem for path in PACKAGE.glob("*.py")} == ROOT_MODULES
    assert set(map(layer_of, modules())) == set(DEPTHS)


def test_imports_point_down():
    between_layers = {
        (importer, name) for importer, name in own_imports() if layer_of(importer) != layer_of(name)
    }
    assert len(between_layers) > 100
    upward = [
        (importer, name)
        for importer, name in sorted(between_layers)
        if DEPTHS[layer_of(importer)] >= DEPTHS[layer_of(name)]
    ]
    assert upward == []


def test_no_import_cycle():
    graph = graphlib.TopologicalSorter()
    for importer, name in sorted(own_imports()):
        graph.add(importer, module_of(name))
    try:
        graph.prepare()
    except graphlib.CycleError as error:
        raise AssertionError(" imports ".join(reversed(error.args[1]))) from None


def test_layers_on_the_public_interface_import_only_public_names():
    private = [
        (importer, name)
        for importer, name in sorted(own_imports())
        if layer_of(importer) in ON_THE_PUBLIC_INTERFACE
        and layer_of(name) != layer_of(importer)
        and name.rpartition(".")[2] not in ort.__all__
    ]
    assert private == []


def test_only_the_native_layer_imports_the_extension_and_none_the_official_package():
    assert {layer_of(importer) for importer, name in imports() if "._ffi" in name} == {"native"}
    assert not [name for _, name in imports() if name.split(".")[0] in ("onnx", "onnxruntime")]


def test_the_architecture_page_has_the_same_layers():
    page = (ROOT / "docs/architecture.md").read_text(encoding="utf-8")
    section = page.split("\n## Layers\n")[1].split("\n## ")[0]
    first_cells = [line.split("|")[1] for line in section.splitlines() if line.startswith("| `")]
    assert [re.findall(r"`(\w+)/?`", cell) for cell in first_cells] == LAYERS
