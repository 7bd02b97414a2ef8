"""`run` and the call form: feeds, outputs and errors."""

import asyncio
import copy
import pickle
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest

import ort_cffi as ort

import models
from support import WARM, assert_same, f32

MIXED = models.build("""(uint8[N] small, double[N] wide, float[N] usual)
    => (double[N] sum, float[N] negated) {
        a = Cast<to=11>(small)  sum = Add(a, wide)  negated = Neg(usual) }""")
FEED = {"small": np.array([1, 2, 3], np.uint8), "wide": np.full(3, 0.5), "usual": f32(1, 2, 3)}


@pytest.fixture(params=["cold", "warm"])
def session(request):
    session = ort.Session(MIXED)
    for _ in range(WARM * (request.param == "warm")):
        session.run(FEED)
    return session


def test_forms_of_feed(session):
    small, wide, usual = FEED.values()
    for outputs in (
        session.run(FEED),
        session.run(dict(reversed(FEED.items()))),
        session.run([small, wide, usual]),
        session.run(pd.DataFrame(FEED | {"ignored": ["a", "b", "c"]})),
        session(small, wide, usual),
        session(small, usual=usual, wide=wide),
        session(**FEED),
        session([1, 2, 3], (0.5, 0.5, 0.5), range(1, 4)),
        session.run(pickle.loads(pickle.dumps(FEED))),
        session(*map(ort.Tensor, FEED.values())),
    ):
        assert_same(list(outputs), [np.array([1.5, 2.5, 3.5]), f32(-1, -2, -3)])


def test_outputs_are_a_tuple_with_names(session):
    outputs = session.run(FEED)
    total, negated = outputs
    assert isinstance(outputs, tuple) and isinstance(outputs, ort.Outputs)
    assert outputs["sum"] is outputs[0] is total and outputs[-1] is negated
    assert outputs.keys() == list(dict(outputs)) == ["sum", "negated"] and "sum" in outputs
    assert pickle.loads(pickle.dumps(outputs))["negated"].tolist() == [-1, -2, -3]
    with pytest.raises(KeyError, match="Did you mean 'sum'"):
        outputs["summ"]


def test_chosen_outputs(session):
    names = ["negated"]
    for _ in range(WARM):
        assert session.run(FEED, names).keys() == ["negated"]
    names.insert(0, "sum")
    assert session.run(FEED, names).keys() == session.run(FEED).keys() == ["sum", "negated"]
    assert session.run(FEED, "sum").keys() == session.run(FEED, iter(["sum"])).keys() == ["sum"]


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (
            lambda run: run({"small": [1], "Wide": [1], "usual": [1]}),
            "no input 'Wide'. Did you mean 'wide'.*'small', 'wide'",
        ),
        (lambda run: run({"small": [1], "wide": [1], "Usual": [1]}), "Did you mean 'usual'"),
        (lambda run: run({"small": [1]}), "Missing inputs: 'wide', 'usual'"),
        (lambda run: run(FEED, ["negate"]), "no output 'negate'. Did you mean 'negated'"),
        (lambda run: run(FEED, []), "at least one output"),
        (lambda run: run(FEED["wide"]), r"session\(x\)"),
        (lambda run: run([1, 2, 3, 4]), "Got 4 inputs"),
        (
            lambda run: run(FEED | {"usual": np.ones((1, 3), "f")}),
            r"'usual' wants tensor\(float32, \[N\]\).* \[1, 3\]",
        ),
        (lambda run: run(FEED | {"usual": np.ones(3, "i4")}), "'usual'.* int32"),
        (lambda run: run(FEED | {"usual": None}), "'usual'.* None"),
        (
            lambda run: run(FEED | {"usual": np.ones(3), "small": [300]}),
            r"(?s)'small'.*300.*'usual' wants.*float32.*float64.*astype\('float32'\)",
        ),
        (lambda run: run(FEED, timeout=-1), "timeout"),
        (lambda run: run(FEED, options={}), "RunOptions"),
        (lambda run: run(None, FEED), "feed comes first"),
    ],
)
def test_bad_feed(session, call, words):
    with pytest.raises(ort.InputError, match=words):
        call(session.run)
    assert session.run(FEED)["sum"].tolist() == [1.5, 2.5, 3.5]


def test_input_given_twice(session):
    with pytest.raises(ort.InputError, match="'small' both by position and by name"):
        session([1], **FEED)


def test_equally_named_dimensions_may_differ(session, capfd):
    assert session.run(FEED | {"usual": f32(1)})["negated"].tolist() == [-1]
    with pytest.raises(ort.RunError, match="'N' is 3 in 'small' but 2 in 'wide'") as caught:
        session.run(FEED | {"wide": np.ones(2)})
    assert str(caught.value).startswith("Attempting to broadcast") and ".h:" in caught.value.detail
    assert capfd.readouterr().err == ""


def test_data_frame_columns_serve_as_matrices():
    model = models.build(
        "(string[N,1] s, float[N,1] x) => (string[N,1] t, float[N,1] y) { t = Identity(s) y = Neg(x) }"
    )
    text, negated = ort.Session(model).run(pd.DataFrame({"x": f32(1, 2), "s": ["a", "b"]}))
    assert (text.tolist(), negated.tolist()) == ([["a"], ["b"]], [[-1], [-2]])


def test_overridable_initializer():
    session = ort.Session(
        models.build("(float[1] x, float[1] w) => (float[1] y) { y = Add(x, w) }", w=f32(1))
    )
    for _ in range(WARM):
        assert session(f32(1))[0] == 2
        assert session(f32(1), w=f32(5))[0] == 6


@pytest.mark.parametrize("rows", [1, 300, 2000, 100_000])
def test_results_belong_to_the_caller(rows):
    session = ort.Session(models.relus(2))
    inputs = [np.full((rows, 16), step, np.float32) for step in range(WARM)]
    kept = [session(x, x + 1) for x in inputs]
    for x, (first, second) in zip(inputs, kept, strict=True):
        assert_same([first, second], [x, x + 1])
        assert first.flags.writeable and first.flags.aligned and not np.shares_memory(first, second)


@pytest.mark.parametrize("size", [2, 100_000])
def test_aliased_outputs_are_independent(size):
    model = models.build(
        "(float[N] x) => (float[N] x, float[N] y, float[N] w) { y = Neg(x) }", w=np.ones(size, "f")
    )
    session = ort.Session(model)
    for step in range(WARM):
        x = np.full(size, step, np.float32)
        for run in session.run, session.run_values:
            arrays = [np.asarray(each) for each in run({"x": x}, ["x", "y", "y", "x", "w"])]
            assert [each[-1] for each in arrays] == [step, -step, -step, step, 1]
            assert not any(
                np.shares_memory(a, b) for i, a in enumerate(arrays) for b in [x, *arrays[:i]]
            )
            arrays[-1][:] = 9
        assert session.run({"x": x}, ["w"])[0][-1] == 1


def test_large_tensors_are_not_copied():
    session, x = ort.Session(models.identity("float[N]")), np.ones(8_000_000, np.float32)
    tracemalloc.start()
    for _ in range(WARM):
        (y,) = session(x)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < x.nbytes / 10 and (y == 1).all()


def test_many_threads_and_name_sets():
    session = ort.Session(models.relus(8))

    def work(seed):
        random = np.random.default_rng(seed)
        for _ in range(300):
            x = random.random((8, random.integers(1, 3), 16), np.float32)
            chosen = random.integers(0, 8, random.integers(1, 3) if seed % 2 else 1) * (seed > 3)
            assert_same(list(session.run(list(x), [f"y{i}" for i in chosen])), list(x[chosen]))

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(work, range(8)))


def test_a_thousand_inputs():
    session, x = (
        ort.Session(models.relus(1000)),
        np.random.default_rng(0).random((1000, 9, 16), np.float32),
    )
    for _ in range(WARM):
        assert_same(list(session(*x)), list(x))


@pytest.mark.parametrize(
    "names", [3, [3], [["sum"]], [None], b"sum", [b"sum"], np.array("sum"), [np.ones(2)]], ids=repr
)
def test_odd_output_names(session, names):
    session.run(FEED, ["sum"])
    for use in (
        lambda: session.run(FEED, names),
        lambda: session.run_values(FEED, names),
        lambda: asyncio.run(session.run_async(FEED, names)),
        lambda: session.bind(FEED, names),
        lambda: session.bind(FEED).bind_output(names),
        lambda: session.stream({"negated": "usual"}, dims={"N": 3}).run([[1], [1]], names),
        lambda: session.stream({"negated": names}),
    ):
        with pytest.raises(ort.InputError, match="name"):
            use()


@pytest.mark.parametrize(
    "use",
    [
        lambda _: ort.RunOptions(tag=3),
        lambda _: ort.RunOptions(tag="\ud800"),
        lambda _: ort.RunOptions(config=[1]),
        lambda _: ort.RunOptions(config={1: 1}),
        lambda _: ort.RunOptions(log_level=["info"]),
        lambda _: ort.RunOptions(verbosity="1"),
        lambda _: ort.RunOptions(verbosity=2**40),
        lambda _: ort.RunOptions(adapters=["file"]),
        lambda _: ort.Adapter(3),
        lambda _: ort.configure(threads="2"),
        lambda _: ort.configure(library=3),
        lambda _: ort.register_provider("name", None),
        lambda _: ort.Tensor.from_address("0x10", [1], "f"),
        lambda session: session.bind(dims=[1]),
        lambda session: session.bind(dims={"N": -1}),
        lambda session: session.bind(dims={"N": 2**62}),
        lambda session: session.stream(["negated"]),
        lambda session: session.stream({"negated": "usual"}, [1]),
    ],
)
def test_odd_arguments(use):
    with pytest.raises(ort.OrtError):
        use(ort.Session(MIXED))


def test_a_copy_of_run_options_is_cancelled_alone(session):
    options = ort.RunOptions(tag="mine")
    copy.copy(options).cancel()
    assert session.run(FEED, options=options)["sum"][0] == 1.5


def test_large_outputs_print_briefly():
    outputs = ort.Session(models.relus(60)).run([np.ones((60, 16), "f")] * 60)
    assert "'y0': <float32 array of shape [60, 16]>" in repr(outputs)
    assert repr(outputs).endswith("and 52 more)") and len(repr(outputs)) < 500
    assert repr(ort.Session(models.zip_map())(np.ones((500, 3), "f"))) == (
        "Outputs('y': <list of 500 items>)"
    )
    assert len(repr(ort.Session(models.identity("string[N]"))(["long " * 2000] * 90))) < 2100
    assert "array([1., 2.]" in repr(ort.Session(models.identity("float[N]"))([1, 2]))
