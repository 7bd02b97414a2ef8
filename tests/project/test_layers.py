"""The core is a stack of layers, and the features stand beside it."""

import ast
import functools
import graphlib
import re

import models
from support import ROOT, run_scenario

PACKAGE = ROOT / "ort_cffi"
# Imports point down this list.
CORE = ["session", "running", "loading", "values", "hardware", "native", "model", "types", "errors"]
FEATURES = [
    "compat", "cli", "serving", "debugging", "authoring", "streams", "binding", "capture", "tables",
    "migration", "capi",
]  # fmt: skip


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


def test_each_folder_is_a_layer_or_a_feature():
    assert set(map(layer_of, modules())) == {"__init__", *CORE, *FEATURES}


def imports_of_the_core():
    found = [pair for pair in sorted(own_imports()) if layer_of(pair[0]) in CORE]
    assert len(found) > 100
    return found


def test_imports_in_the_core_point_down():
    upward = [
        (importer, name)
        for importer, name in imports_of_the_core()
        if layer_of(name) in CORE[: CORE.index(layer_of(importer))]
    ]
    assert upward == []


def test_only_the_session_names_a_feature_from_inside_the_core():
    naming = {importer for importer, name in imports_of_the_core() if layer_of(name) not in CORE}
    assert naming == {"ort_cffi.session"}


def test_a_load_and_a_run_import_no_feature(tmp_path):
    (tmp_path / "relu.onnx").write_bytes(models.relus(1))
    imported = run_scenario("modules_of_a_run", tmp_path / "relu.onnx").stdout.split()
    layers = {layer_of(name) for name in imported if name.startswith("ort_cffi")}
    # Pickle looks for the modules of the first release before any code of ours could import them.
    assert layers - {"__init__", "migration"} == set(CORE)
    assert not [name for name in imported if name.startswith("google")]


def test_no_import_cycle():
    graph = graphlib.TopologicalSorter()
    for importer, name in sorted(own_imports()):
        graph.add(importer, module_of(name))
    try:
        graph.prepare()
    except graphlib.CycleError as error:
        raise AssertionError(" imports ".join(reversed(error.args[1]))) from None


def test_only_the_native_layer_imports_the_extension_and_none_the_official_package():
    assert {layer_of(importer) for importer, name in imports() if "._ffi" in name} == {"native"}
    assert not [name for _, name in imports() if name.split(".")[0] in ("onnx", "onnxruntime")]


def test_the_architecture_page_has_the_same_layers():
    page = (ROOT / "docs/architecture.md").read_text(encoding="utf-8")
    section = page.split("\n## Folders\n")[1].split("\n## ")[0]
    first_cells = [line.split("|")[1] for line in section.splitlines() if line.startswith("| `")]
    assert re.findall(r"`(\w+)/?`", "".join(first_cells)) == CORE + FEATURES
