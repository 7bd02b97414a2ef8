"""What a model's graph shows about its rows, against what the runtime does with them."""

import json
import random
import re
from typing import NamedTuple

import numpy as np
import onnx
import pytest

import ort_cffi as ort
from ort_cffi.serving.independence.graphs import row_axes
from ort_cffi.serving.independence.values import Obstacle
from ort_cffi.session import runner_of

import models
import pretrained
from support import in_subprocess, need, runtime_is_at_least

# Each step makes $y from earlier tensors $a and $b. $i and $j are axes of $a, and $k is a small
# number. <[1, 2]> is a constant, $S is a list of sizes, $n one size, and $W a weight.
STEPS = [
    *(f"$y = {name}($a)" for name in ["Neg", "Tanh", "Squeeze", "Trilu", "GlobalMaxPool"]),
    *(f"$y = {name}($a, {other})" for name in ["Add", "MatMul"] for other in ["$b", "$W"]),
    *(f"$y = {name}<axis=$i>($a)" for name in ["Softmax", "Flatten", "LpNormalization"]),
    *(f"$y = {name}($a, <[$i]>)" for name in ["Unsqueeze", "Squeeze", "ReduceMax"]),
    *(f"$y = {name}($a, $S)" for name in ["Reshape"] * 6 + ["Expand", "Tile"]),
    *["$y = Transpose<perm=$P>($a)"] * 4,
    "$y = MatMul($W, $a)",
    "$y = Gemm<transA=$t, transB=$u>($a, $b, $W)",
    '$y = Einsum<equation="$E">($a, $b)',
    "$y = ReduceSum<keepdims=0>($a, <[$i]>)",
    "$y = CumSum($a, <$i>)",
    "$y = LayerNormalization<axis=$i>($a, $W)",
    "$y, $z = TopK<axis=$i>($a, <[1]>)",
    "$z = ArgMax<axis=$i>($a)  $y = GatherElements<axis=$j>($b, $z)",
    "$z = ArgMax<axis=$i>($a)  $y = Gather<axis=$j>($b, $z)",
    "$z = ArgMax<axis=$i>($a)  $y = GatherND<batch_dims=$t>($b, $z)",
    "$z = ArgMax<axis=$i>($a)  $z1 = Cast<to=1>($z)  $y = ScatterElements<axis=$j>($b, $z, $z1)",
    "$z = Squeeze($n)  $z1 = Range(<0>, $z, <1>)  $z2 = Mul($z1, $n)  $z3 = Reshape($a, <[-1]>)"
    "  $z4 = ArgMax<axis=$j, keepdims=0>($b)  $z5 = Add($z2, $z4)  $y = Gather($z3, $z5)",
    "$y = Concat<axis=$i>($a, $b)",
    "$y, $z = Split<axis=$i, num_outputs=2>($a)",
    "$y = Gather<axis=$i>($a, <[$k]>)",
    "$y = Slice($a, <[0]>, $n, <[$i]>)",
    "$y = Slice($a, <[$k]>, <[9999999999]>, <[$i]>)",
    "$y = Slice($a, <[-1]>, <[-9999999999]>, <[$i]>, <[-1]>)",
    "$y = Pad($a, <[1, -1]>, , <[$i]>)",
    "$y = Resize($a, , , $S)",
    '$y = Resize<mode="linear", axes=[$i]>($a, , , $n)',
    "$y = MaxPool<kernel_shape=[2]>($a)",
    "$y = Conv($a, $W)",
    "$y = ConstantOfShape($S)",
    "$z = Cast<to=1>($n)  $y = Div($a, $z)",
    "$z = Size($a)  $z1 = Cast<to=1>($z)  $y = Add($b, $z1)",
    "$z = Add($n, <[$k]>)  $y = Expand($a, $z)",
    "$z = Squeeze($n)  $z1 = Range(<0>, $z, <1>)  $y = Cast<to=1>($z1)",
    "$z = Squeeze($n)  $z1 = Range(<0>, $z, <1>)  $y = Gather<axis=$i>($a, $z1)",
    "$z = Squeeze($n)  $z1 = Range(<0>, $z, <1>)  $z2 = Mul($z1, $n)  $z3 = Add($z2, <$k>)"
    "  $y = Gather<axis=$i>($a, $z3)",
    "$z = Squeeze($n)  $z1 = Range(<0>, $z, <1>)  $z2 = Mul($z1, $n)  $z3 = Unsqueeze($z2, <[1]>)"
    "  $z4 = Squeeze($n)  $z5 = Range(<0>, $z4, <1>)  $z6 = Add($z3, $z5)"
    "  $z7 = Reshape($a, <[-1]>)  $y = Gather($z7, $z6)",
    "$z = Squeeze($n)  $z1 = Range(<0>, $z, <1>)  $z2 = Unsqueeze($z1, <[1]>)"
    "  $z3 = Concat<axis=1>($z2)  $y = ScatterND($a, $z3, $b)",
    "$z = Greater($n, <[2]>)  $y = If($z) <$BRANCHES>",
    "$z = ReduceMax($b)  $z1 = IsNaN($z)  $y = If($z1) <$BRANCHES>",
    "$z = Squeeze($n)  $y = Loop($z, , $a) <body = $z4 (int64 $z5, bool $z6, $z7) => (bool $z8, $z9)"
    " { $z8 = Identity($z6)  $z1 = Transpose<perm=$P>($z7)  $z9 = Add($z1, $b) }>",
    "$y = Scan($b, $a) <num_scan_inputs=1, body = $z ($z1, $z2) => ($z3) { $z3 = Add($z1, $z2) }>",
]
BRANCHES = (
    "then_branch = $z2 () => ($z3) { $z3 = Transpose<perm=$P>($a) },"
    "else_branch = $z4 () => ($z5) { $z5 = Neg($a) }"
)


class Tensor(NamedTuple):
    name: str
    rank: int
    lines: tuple[str, ...]  # Those that compute it, in order.


class RandomGraph:
    """Grows from x, whose other sizes are easily mistaken for the number of rows."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.shape = self.random.choice([(3,), (3, 3), (2, 3), (3, 2), (6,), (1, 3), (2, 3, 2)])
        self.fixed_rows = self.random.choice([None, None, None, 3])
        sizes = [self.random.choice([size, f"D{i}"]) for i, size in enumerate(self.shape)]
        self.dims = ",".join(map(str, [self.fixed_rows or "N", *sizes]))
        self.tensors = [Tensor("x", 1 + len(self.shape), ())]
        self.weights, self.count = {}, 0

    def name(self):
        self.count += 1
        return f"v{self.count}"

    def constant(self, array):
        self.weights[name := self.name()] = np.array(array)
        return name

    def size(self, lines):
        if self.random.random() < 0.3:
            return self.constant([self.random.choice([-1, -1, 0, 1, 2, 3, 6, 9])])
        source = self.random.choice([self.tensors[0], *self.tensors[-2:]])
        axis, name = self.random.choice([0, self.random.randrange(source.rank)]), self.name()
        lines += [*source.lines, f"{name} = Shape<start={axis}, end={axis + 1}>({source.name})"]
        if self.random.random() < 0.2:
            lines.append(f"{name}m = Mul({name}, {self.size(lines)})")
            return f"{name}m"
        return name

    def sizes(self, lines):
        parts = [self.size(lines) for _ in range(self.random.randint(1, 3))]
        if self.random.random() < 0.6:
            parts.insert(self.random.randint(0, len(parts)), self.constant([-1]))
        lines.append(f"{(name := self.name())} = Concat<axis=0>({', '.join(parts)})")
        return name

    def step(self):
        """The lines of a new tensor, which may well be invalid."""
        pick = self.random
        a, b, y = pick.choice(self.tensors[-3:]), pick.choice(self.tensors), self.name()
        lines, letters = [*a.lines, *b.lines], "abcdefgh"
        terms = letters[: a.rank], "".join(pick.sample(letters[: b.rank + 1], b.rank))
        kept = [letter for letter in sorted({*"".join(terms)}) if pick.random() < 0.7]
        fillers = {
            "a": lambda: a.name,
            "b": lambda: b.name,
            "y": lambda: y,
            "z": lambda: f"{y}z",
            "i": lambda: pick.randrange(-a.rank, a.rank),
            "j": lambda: pick.randrange(b.rank),
            "k": lambda: pick.randint(-1, 1),
            "t": lambda: pick.randint(0, 1),
            "u": lambda: pick.randint(0, 1),
            "n": lambda: self.size(lines),
            "S": lambda: self.sizes(lines),
            "P": lambda: pick.sample(range(a.rank), a.rank),
            "E": lambda: f"{','.join(terms)}->{''.join(kept)}",
            "W": lambda: self.constant(
                noise(pick.choices([1, 2, 3, 3], k=pick.randint(1, 3)), self.count)
            ),
        }
        text = pick.choice(STEPS).replace("$BRANCHES", BRANCHES)
        text = re.sub(r"\$(\w)", lambda found: str(fillers[found[1]]()), text)
        text = re.sub(r"<([-\d, \[\]]+)>", lambda found: self.constant(json.loads(found[1])), text)
        return y, tuple(dict.fromkeys([*lines, text]))

    def load(self, name, lines):
        body = "\n".join(lines)
        used = {key: self.weights[key] for key in re.findall(r"\w+", body) if key in self.weights}
        model = models.build(f"(float[{self.dims}] x) => ({name}) {{ {body} }}", **used)
        return ort.Session(model, threads=1, optimization="none", log_level="fatal")


def noise(shape, seed):
    return np.random.default_rng(seed).uniform(1, 2, shape).astype(np.float32)


def assert_rows_are_independent(session, axis, x, is_fixed):
    """Whatever company the first row has, and wherever it stands, its part stays the same."""
    nan, huge, parts = np.full_like(x[0], np.nan), 1e6 * x[1], []
    batches = [(0, [*x]), (1, [nan, x[0], huge]), (2, [huge, -huge, x[0]])]
    if not is_fixed:
        batches += [(0, [x[0]]), (1, [nan, x[0]]), (4, [*x[::-1], huge, x[0], nan])]
    for place, rows in batches:
        try:
            (y,) = session.run([np.stack(rows)])
        except ort.RunError, ort.InputError:
            continue
        if axis is None:
            parts.append(y)
        elif y.shape[axis] == len(rows):
            parts.append(y.take(place, axis))
        else:
            assert y.shape[axis] % len(rows) == 0
    for part in parts[1:]:
        np.testing.assert_allclose(part, parts[0], rtol=1e-3, atol=1e-4, strict=True)
    return len(parts) > 1


def check_random_graph(seed):
    """Count the tensors that were rightly allowed, and those that were refused."""
    graph, allowed, refused = RandomGraph(seed), 0, 0
    x = noise((3, *graph.shape), seed)
    for _ in range(40):
        name, lines = graph.step()
        try:
            session = graph.load(name, lines)
            (y,) = session.run([x])
        except ort.OrtError:
            continue
        axis = row_axes(runner_of(session).model, {"x": 0}, None, graph.fixed_rows)[name]
        if isinstance(axis, Obstacle):
            refused += 1
        else:
            try:
                allowed += assert_rows_are_independent(session, axis, x, graph.fixed_rows)
            except AssertionError as error:
                error.add_note("\n".join([f"Seed {seed}: x is {graph.dims}", *lines]))
                raise
        # A refused tensor is kept at times, to see that what is made of it is refused too.
        is_usable = 0 < y.size < 2000 and 0 < y.ndim < 6
        if is_usable and (not isinstance(axis, Obstacle) or graph.random.random() < 0.1):
            graph.tensors.append(Tensor(name, y.ndim, lines))
    return allowed, refused


@in_subprocess
def test_wherever_merging_is_allowed_no_row_affects_another():
    if not runtime_is_at_least(32):
        pytest.skip("some of the random graphs abort an older runtime")
    allowed, refused = np.sum([check_random_graph(seed) for seed in range(40)], axis=0)
    assert allowed > 200 and refused > 200


def verdict(graph, opset=21, **weights):
    weights = {name: np.array(value) for name, value in weights.items()}
    session = ort.Session(models.build(graph, opset, **weights))
    axes = {info.name: 0 for info in session.inputs if info.shape}
    found = row_axes(runner_of(session).model, axes)["y"]
    return found.reason if isinstance(found, Obstacle) else found


def on_x(body):
    constants = "<int64[1] first = {0}, int64[1] second = {1}, int64 zero = {0}, int64 one = {1}>"
    return f"(float[N,L] x, bool flag) => (y) {constants} {{ {body} }}"


ROWS = "s = Shape(x)  n = Gather(s, zero)  l = Gather(s, one)"
FLAT_PICK = (
    ROWS + "  r = Range(zero, n, one)  c = Unsqueeze(r, second)  m = Mul(c, %s)"
    "  o = Range(zero, l, one)  i = %s(m, o)  k = Constant<value_ints=[-1]>()  f = Reshape(x, k)"
    "  y = Gather(f, i)"
)
LOOP = (
    ROWS + "  y = Loop(%s, flag, x) <body = b (int64 i, bool go, v) => (bool again, w)"
    " { again = Identity(go)  w = %s }>"
)
IF = "y = If(flag) <then_branch = t () => (a) { a = Neg(x) }, else_branch = e () => (b) { b = %s }>"


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("y = Transpose(x)", 1),
        (ROWS + "  y = Cast<to=1>(l)", None),
        (FLAT_PICK % ("l", "Add"), 0),
        (LOOP % ("l", "Add(v, x)"), 0),
        (LOOP % ("l", "Concat<axis=1>(v, x)"), 0),
        (IF % "Softmax<axis=1>(x)", 0),
        (IF % "Softmax<axis=0>(x)", "'Softmax' node 'b' works along the batch axis"),
        (IF % "Transpose(x)", "'If' node 'y' has no one batch axis"),
        (LOOP % ("n", "Add(v, x)"), "turns from the number of rows"),
        (LOOP % ("l", "CumSum(v, zero)"), "'CumSum' node 'w'"),
        (FLAT_PICK % ("l", "Sub"), "'Gather' node 'y'"),
        (FLAT_PICK % ("one", "Add"), "'Gather' node 'y'"),
        (ROWS + "  f = Cast<to=1>(n)  y = Div(x, f)", "node 's' reads the number of rows"),
        (ROWS + "  y = Range(zero, n, one)", "'Range' node 'y' numbers the rows"),
        ("t = Transpose(x)  s = Shape(x)  y = Reshape(t, s)", "from one row to another"),
        ("t = Transpose(x)  y = MatMul(x, t)", "pairs rows with other rows"),
        ("m = ReduceMax<keepdims=0>(x, second)  y = Add(x, m)", "'Add' node 'y'"),
        (
            "t = Transpose(x)  a = Flatten<axis=0>(x)  b = Flatten<axis=0>(t)  y = Add(a, b)",
            "'Add' node 'y' pairs rows with other rows",
        ),
        ("k = Constant<value_ints=[2, 1]>()  y = Tile(x, k)", "'Tile' node 'y'"),
        ("i = ArgMax<axis=1>(x)  y = GatherElements<axis=1>(x, i)", 0),
        ("i = Unsqueeze(first, first)  y = GatherElements<axis=1>(x, i)", "picks by position"),
        ("y = Squeeze(x)", "'Squeeze' node 'y'"),
        ("y = RandomUniformLike(x)", "not known to keep rows apart"),
        ("r = RandomUniform<shape=[1]>()  y = Add(x, r)", "'RandomUniform' node 'r'"),
        ("y = Dropout(x, , flag)", "may draw random numbers"),
        ("u = Unsqueeze(x, second)  p, y = MaxPool<kernel_shape=[1]>(u)", "'MaxPool' node"),
    ],
)
def test_the_verdict_names_the_axis_or_the_node(body, expected):
    found = verdict(on_x(body))
    assert expected in found if isinstance(expected, str) else found == expected


@pytest.mark.parametrize(("order", "expected"), [("1,0,2", 1), ("0,1,2", "'LSTM' node 'all'")])
def test_a_recurrent_layer_takes_its_samples_on_the_second_axis(order, expected):
    body = f"t = Transpose<perm=[{order}]>(x)  all, y = LSTM<hidden_size=1>(t, w, r)"
    weights = {"w": noise((1, 4, 2), 0), "r": noise((1, 4, 1), 1)}
    found = verdict(f"(float[N,L,2] x) => (y) {{ {body} }}", **weights)
    assert expected in found if isinstance(expected, str) else found == expected


def test_an_old_softmax_takes_all_the_later_axes():
    graph = "(float[N,L,2] x) => (y) { t = Transpose<perm=[1,2,0]>(x)  y = Softmax<axis=1>(t) }"
    assert verdict(graph, opset=13) == 2 and "Softmax" in verdict(graph, opset=12)


@pytest.mark.parametrize(
    ("call", "is_allowed"), [("", True), ("<along=1>", True), ("<along=0>", False)]
)
def test_functions_are_followed_with_their_attributes(call, is_allowed):
    model = onnx.parser.parse_model(f"""
        <ir_version: 10, opset_import: ["": 21, "local": 1]>
        main (float[N,2] x) => (float[N,2] y) {{ y = local.Outer{call}(x) }}
        <domain: "local", opset_import: ["": 21, "local": 1]>
        Outer <along: int = -1> (a) => (b) {{ b = local.Inner<way: int = @along>(a) }}
        <domain: "local", opset_import: ["": 21]>
        Inner <way> (c) => (d) {{ d = Softmax<axis: int = @way>(c) }}""")
    found = row_axes(runner_of(ort.Session(model.SerializeToString())).model, {"x": 0})["y"]
    assert found == 0 if is_allowed else "Softmax" in found.reason


def test_a_constant_that_can_be_replaced_is_not_relied_on():
    graph = "(float[N,2] x%s) => (y) { y = CumSum(x, axis) }"
    assert verdict(graph % "", axis=1) == 0
    assert "not constant" in verdict(graph % ", int64 axis", axis=1)
    model = models.build(graph % "", axis=np.array(1))
    session = ort.Session(model, initializers={"axis": np.array(0)})
    assert isinstance(row_axes(runner_of(session).model, {"x": 0})["y"], Obstacle)


def assert_independent(session, axes=None):
    axes = {info.name: 0 for info in session.inputs if info.shape} | (axes or {})
    found = row_axes(runner_of(session).model, axes)
    assert all(isinstance(axis, int) for axis in found.values()), found


def test_silero_vad(silero):
    assert_independent(ort.Session(silero), {"state": 1})


def test_minilm(minilm):
    assert_independent(ort.Session(minilm, optimization="none"))


def test_lightgbm_models():
    need("lightgbm", "onnxmltools")
    import lightgbm
    from onnxmltools import convert_lightgbm
    from onnxmltools.convert.common.data_types import FloatTensorType

    x = noise((60, 4), 0)
    for kind in lightgbm.LGBMClassifier, lightgbm.LGBMRegressor:
        fitted = kind(n_estimators=2, n_jobs=1, verbose=-1).fit(x, x[:, :3].argmax(axis=1))
        model = convert_lightgbm(fitted, initial_types=[("x", FloatTensorType([None, 4]))])
        assert_independent(ort.Session(model.SerializeToString()))


def test_paddleocr():
    need("rapidocr")
    for path in pretrained.text_direction_classifier().parent.glob("*.onnx"):
        assert_independent(ort.Session(path, optimization="none"))


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_scikit_learn_models():
    need("skl2onnx")
    from skl2onnx import to_onnx
    from sklearn import (
        cluster,
        decomposition,
        ensemble,
        impute,
        linear_model,
        multiclass,
        naive_bayes,
        neighbors,
        neural_network,
        pipeline,
        preprocessing,
        svm,
        tree,
    )

    x = noise((60, 4), 0)
    labels = x[:, :3].argmax(axis=1)
    estimators = [
        ensemble.RandomForestClassifier(3),
        ensemble.GradientBoostingRegressor(n_estimators=3),
        ensemble.BaggingClassifier(n_estimators=2),
        tree.DecisionTreeRegressor(),
        linear_model.Ridge(),
        svm.SVC(),
        svm.SVR(),
        naive_bayes.GaussianNB(),
        neighbors.KNeighborsClassifier(),
        neighbors.KNeighborsRegressor(),
        neural_network.MLPClassifier([4], tol=1),
        cluster.KMeans(2),
        multiclass.OneVsRestClassifier(linear_model.LogisticRegression()),
        pipeline.make_pipeline(
            impute.SimpleImputer(),
            preprocessing.StandardScaler(),
            preprocessing.PolynomialFeatures(),
            decomposition.PCA(3),
            linear_model.LogisticRegression(),
        ),
    ]
    for estimator in estimators:
        model = to_onnx(estimator.fit(x, labels), x[:1])
        assert_independent(ort.Session(model.SerializeToString()))
