import gc
import pickle
import traceback
import weakref
from concurrent.futures import ThreadPoolExecutor
from typing import Annotated

import numpy as np
import pytest
from numpy.typing import NDArray

import ort_cffi as ort

import models
from support import WARM, f32, in_subprocess, run_scenario

ONE_NODE = "(float[N] x) => (float[M] y) { y = test.Op(x) }"


def session_of(function, graph=ONE_NODE, inputs=("f",), outputs=("f",), **options):
    operator = ort.operator(domain="test", name="Op", inputs=inputs, outputs=outputs)(function)
    return ort.Session(models.build(graph), operators=[operator], **options)


@ort.operator(domain="test", inputs=[str], outputs=[str, np.int64])
def Words(text, *, separator: str = " "):
    words = text.item().split(separator)
    return words, len(words)


def test_strings_several_outputs_and_pickling():
    model = models.build("""(string x) => (string[N] words, int64 n, string[K] parts, int64 k) {
        words, n = test.Words(x)  parts, k = test.Words<separator="é">(x) }""")
    other = ort.operator(domain="test", inputs=["f"], outputs=["f"])(lambda x: x)
    assert ort.Session(model, operators=[other, Words])("a")["n"] == 1
    session = pickle.loads(pickle.dumps(ort.Session(model, operators=[Words])))
    assert [part.tolist() for part in session("a\0 béc")] == [["a\0", "béc"], 2, ["a\0 b", "c"], 2]
    assert Words(np.array("a b")) == (["a", "b"], 2)


def test_attributes():
    seen = {}

    def op(
        x,
        *,
        i: int,
        f: float,
        b: bool,
        raw: bytes,
        ints: list[int],
        floats: list[float],
        t: np.ndarray,
        absent: int | None = None,
    ):
        seen.update(i=i, f=f, b=b, raw=raw, ints=ints, floats=floats, t=t.tolist(), absent=absent)
        return x

    attributes = 'i=-3, f=0.5, b=1, raw="r", ints=[1, 2], floats=[0.25], t=int32[2] {7, 8}'
    session_of(op, ONE_NODE.replace("Op", f"Op<{attributes}>"))([1])
    assert seen == {
        "i": -3,
        "f": 0.5,
        "b": True,
        "raw": b"r",
        "ints": [1, 2],
        "floats": [0.25],
        "t": [7, 8],
        "absent": None,
    }


@pytest.mark.parametrize("attributes", ["", '<k="text">', "<k=1>"])
def test_missing_or_mistyped_attribute(attributes):
    def op(x, *, k: float):
        return x

    with pytest.raises(ort.ModelError, match="needs its attribute 'k', as float"):
        session_of(op, ONE_NODE.replace("Op", f"Op{attributes}"))


@pytest.mark.parametrize(
    ("inputs", "expected"), [('x, ""', [1, 10]), ("x, x", [1, 1]), ('x, "", x, x', [1, 10, 1, 1])]
)
def test_optional_and_variadic_inputs(inputs, expected):
    def op(a, b=(10,), *rest):
        return [float(part[0]) for part in (a, b, *rest)]

    assert (
        session_of(op, ONE_NODE.replace("(x) }", f"({inputs}) }}"), inputs="fff")([1])[0].tolist()
        == expected
    )


def test_data_dependent_shapes_run_exactly_once_and_kept_arrays_stay():
    kept = []
    session = session_of(lambda x: kept.append(x) or x[x > 0])
    signs = [1] * WARM + [-1, 1] * 3
    for step, sign in enumerate(signs, 1):
        assert len(session(f32(step, sign))[0]) == 1 + (sign > 0)
    session.close()
    assert [x[0] for x in kept] == list(range(1, len(signs) + 1))


@pytest.mark.parametrize("options", [{}, {"execution_mode": "parallel", "inter_threads": 2}])
def test_exception_reaches_the_caller(options):
    def explode(x):
        if x[0]:
            raise LookupError(int(x[0]))
        return x

    session = session_of(explode, **options)

    def attempt(number):
        with pytest.raises(LookupError) as caught:
            session([number])
        assert session([0])[0] == 0
        return caught.value

    with ThreadPoolExecutor(8) as pool:
        errors = list(pool.map(attempt, range(1, 200)))
    assert [error.args[0] for error in errors] == list(range(1, 200))
    assert traceback.extract_tb(errors[0].__traceback__)[-1].name == "explode"


@pytest.mark.parametrize("result", [np.ones(1), None, (f32(1), f32(1), "a"), ["a"]])
def test_bad_result(result):
    with pytest.raises(ort.RunError, match="'Op' must return"):
        session_of(lambda x: result)([1])


def test_bad_declaration():
    def untyped(x, *, k):
        return x

    for function, words in (lambda x, y: x, "2 inputs"), (untyped, "Annotate attribute 'k'"):
        with pytest.raises(ort.InputError, match=words):
            session_of(function)


def test_an_annotation_that_is_no_type_is_refused():
    def listed(x, *, k: [int]):
        return x

    with pytest.raises(ort.InputError, match="Annotate attribute 'k'"):
        session_of(listed)


def test_operator_may_run_its_own_session_and_is_still_collected():
    def factorial(x):
        return x * box[0](x - 1)[0] if x[0] > 1 else x

    box = [session_of(factorial)]
    assert box[0](f32(5))[0] == 120
    gone = weakref.ref(box[0])
    del factorial
    box = None
    gc.collect()
    assert gone() is None


def test_at_exit():
    done = run_scenario("operator_at_exit")
    assert (done.stdout, done.stderr) == ("[4.]\n", "")


@in_subprocess
def test_operator_library(extensions_library):
    graph = ort.Graph()
    upper = graph.node("StringUpper", graph.input("x", str, [None]), domain="ai.onnx.contrib")
    graph.output(upper, str, [None])
    for _ in range(2):
        with ort.Session(graph, operators=[extensions_library]) as session:
            assert session(["abc"])[0].tolist() == ["ABC"]


def test_a_key_error_from_the_function_is_not_taken_for_a_missing_input():
    calls = []

    def op(x):
        calls.append(x)
        return {1: x}[len(calls)]

    session = session_of(op)
    session(f32(1))
    with pytest.raises(KeyError):
        session(f32(1))
    assert len(calls) == 2


@pytest.mark.parametrize("given", ["[2, 3]", "6.0", '"text"'])
def test_a_list_attribute_of_another_type(given):
    def op(x, *, by: list[float] = ()):
        return x

    with pytest.raises(ort.ModelError, match=r"'by', as list\[float\]"):
        session_of(op, ONE_NODE.replace("Op(", f"Op<by={given}>("))


def test_pickling_an_operator_of_the_main_program():
    assert run_scenario("operator_in_main").stdout == "8\n"


type Factor = float
type Maybe[T] = T | None
type Factors = list[Factor]


@pytest.mark.parametrize(
    ("kind", "attribute"),
    [
        (Factor, "3.0"),
        (Maybe[Factor], "3.0"),
        (Annotated[Factor, "how much"], "3.0"),
        ("Factor | None", "3.0"),
        (Factors, "[3.0]"),
        (Maybe[tuple[Factor, ...]], "[3.0]"),
        (NDArray[np.float32], "float[1] {3}"),
    ],
)
def test_attributes_take_aliases_and_other_annotations_need_not_be_defined(kind, attribute):
    def scale(x: Undefined, *, factor: kind) -> Undefined:  # noqa: F821
        return x * np.float32(factor)

    session = session_of(scale, ONE_NODE.replace("Op", f"Op<factor = {attribute}>"))
    assert session([2])[0].tolist() == [6]


def test_an_attribute_whose_type_is_not_defined_is_named():
    def scale(x, *, factor: Undefined): ...  # noqa: F821

    with pytest.raises(ort.InputError, match=r"'factor'.*Undefined"):
        session_of(scale)
