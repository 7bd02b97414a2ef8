"""Our names and signatures against the installed official package's."""

import inspect
import re

import pytest

from ort_cffi import compat

from support import ROOT, runtime_is_at_least


def documented_omissions():
    """The table in docs/migration.md, where each row gives its reason."""
    table = (ROOT / "docs/migration.md").read_text().split("## Left out")[1].split("\n## ")[0]
    rows = [line.split("|")[1:3] for line in table.splitlines() if line.startswith("| `")]
    assert all(reason.strip() for _, reason in rows)
    return {name for names, _ in rows for name in re.findall(r"`([\w.]+)`", names)}


def public(thing):
    return [
        name
        for name in dir(thing)
        if not name.startswith("_") and not inspect.ismodule(getattr(thing, name))
    ]


def has(kind, name):
    assigned = (
        re.findall(r"self\.(\w+)", inspect.getsource(kind))
        if not hasattr(kind, "__members__")
        else []
    )
    return hasattr(kind, name) or name in getattr(kind, "__annotations__", ()) or name in assigned


def parameters(function):
    return [
        (each.name, each.kind, repr(each.default))
        for each in inspect.signature(function).parameters.values()
        if each.name != "self"
    ]


def differences(official):
    for name in public(official):
        theirs, ours = getattr(official, name), getattr(compat, name, None)
        if ours is None:
            yield name
        elif hasattr(theirs, "__members__"):
            if {key: int(value) for key, value in theirs.__members__.items()} != dict(
                ours.__members__
            ):
                yield name
        elif inspect.isclass(theirs):
            for member in [*public(theirs), "__init__"]:
                if not has(ours, member) or differs(
                    getattr(theirs, member), getattr(ours, member, None)
                ):
                    yield f"{name}.{member}"
        elif differs(theirs, ours):
            yield name


def differs(theirs, ours):
    if inspect.isfunction(theirs) or inspect.ismethod(theirs):
        return [
            (name, kind, re.sub(r"<.*: (\d+)>", r"\1", default))
            for name, kind, default in parameters(theirs)
        ] != [
            (name, kind, re.sub(r"<.*: (\d+)>", r"\1", default))
            for name, kind, default in parameters(ours)
        ]
    # A compiled function's signature is the first line of its docstring.
    declared = re.match(r"\w+\((.*)\) ->", getattr(theirs, "__doc__", None) or "")
    if not declared or not inspect.isfunction(ours) or "*args" in declared[1]:
        return False
    required = [name for name, _, default in parameters(ours) if "_empty" in default]
    count = len(re.findall(r"\b(?!self)\w+: ", declared[1]))
    return not len(required) <= count <= len(parameters(ours))


def test_each_difference_is_listed_with_its_reason(official):
    found, listed = set(differences(official)), documented_omissions()
    if official.__version__.startswith("1.32."):  # The version that the list describes.
        assert found == listed
    elif not runtime_is_at_least(32):  # These two have gained parameters since.
        assert found - listed <= {
            "OrtValue.ortvalue_from_shape_and_type",
            "OrtValue.update_inplace",
        }
    else:
        assert found <= listed


def test_exceptions(official):
    theirs = vars(official.capi.onnxruntime_pybind11_state)
    names = [
        name
        for name, kind in theirs.items()
        if inspect.isclass(kind) and issubclass(kind, Exception)
    ]
    assert len(names) > 10
    assert all(
        issubclass(getattr(compat.capi.onnxruntime_pybind11_state, name), Exception)
        for name in names
    )


@pytest.mark.parametrize("name", ["SessionOptions", "RunOptions"])
def test_defaults(official, name):
    theirs, ours = getattr(official, name)(), getattr(compat, name)()
    for member in public(theirs):
        if not callable(value := getattr(theirs, member)) and hasattr(ours, member):
            assert getattr(ours, member) == getattr(value, "value", value), member


@pytest.mark.parametrize("module", ["onnxruntime_pybind11_state", "_pybind_state"])
def test_the_extensions_modules_have_the_public_names(module):
    inner = getattr(compat.capi, module)
    assert inner.InferenceSession is compat.InferenceSession
    assert inner.get_available_providers is compat.get_available_providers
    with pytest.raises(AttributeError, match="does not offer"):
        _ = inner.get_all_operator_schema
