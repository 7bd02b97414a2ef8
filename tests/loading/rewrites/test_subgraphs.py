"""Faults of the runtime's If, Loop and Scan that must not reach the caller."""

import random

import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator
from onnx.reference.op_run import OpRun

import ort_cffi as ort

import models
from support import WARM, assert_same, f32, in_subprocess, runtime_is_at_least


@pytest.mark.parametrize("kind", ["seq(float[])", "optional(seq(float[]))"])
def test_a_loop_does_not_empty_the_sequence_that_it_is_fed(kind):
    session = ort.Session(models.build(f"""({kind} x) => ({kind} y) <int64 two = {{2}}> {{
        y = Loop(two, , x) <body = body (int64 i, bool go, {kind} same) => (bool again, {kind} same) {{
            again = Identity(go) }}> }}"""))  # fmt: skip
    items = [f32(1, 2), f32(3)]
    value = ort.Value(items)
    binding, stream = session.bind({"x": items}), session.stream({"y": "x"}, {"x": items})
    for _ in range(3):
        binding.run()
        stream.reset()
        for result in session(items)[0], session(value)[0], binding.outputs["y"], stream.run()[0]:
            assert_same(result, items)


collects_strings = pytest.mark.skipif(
    not runtime_is_at_least(28), reason="this runtime's Loop cannot"
)


def collecting_loop(scanned):
    return models.build(f"""(string x) => (string y, string[3] z) <int64 three = {{3}}> {{
        y, z = Loop(three, , x) <body = body (int64 i, bool go, string old)
            => (bool again, string new, string {scanned}) {{
            again = Identity(go)  new = Identity(old)  outer = Identity(x)
            fixed = Constant<value_string = "{'a' * 40}">() }}> }}""")  # fmt: skip


@collects_strings
@pytest.mark.parametrize("scanned", ["old", "new", "outer", "fixed"])
def test_a_loop_collects_whole_strings(scanned, tmp_path):
    for options in {}, {"cache_dir": tmp_path}, {"cache_dir": tmp_path}:
        session = ort.Session(collecting_loop(scanned), **options)
        for _ in range(WARM):
            assert [each.tolist() for each in session("a" * 40)] == ["a" * 40, ["a" * 40] * 3]


@pytest.mark.skipif(runtime_is_at_least(28), reason="this runtime's Loop can collect strings")
def test_a_loop_that_would_crash_is_refused():
    with pytest.raises(ort.ModelError, match="Upgrade onnxruntime"):
        ort.Session(collecting_loop("old"))


@collects_strings
def test_a_loop_does_not_empty_the_strings_that_it_is_fed():
    session = ort.Session(models.build("""(string[1] x) => (string[1] y, string[1,1] z) <int64 one = {1}> {
        y, z = Loop(one, , x) <body = body (int64 i, bool go, string[1] old)
            => (bool again, string[1] new, old) {
            again = Identity(go)  new = Identity(old) }> }"""))  # fmt: skip
    tensor = ort.Tensor(["a" * 40])
    binding = session.bind({"x": tensor})
    for _ in range(WARM):
        binding.run()
        assert session(tensor)["z"].item() == binding.outputs["z"].item() == "a" * 40


TWICE = """If(flag) <then_branch = yes () => (float[3] a, float[3] a) { a = Neg(x) },
    else_branch = no () => (float[3] b, float[3] c) { b = Abs(x)  c = Identity(b) }>"""


NESTED = f"""If(flag) <then_branch = p () => (float[3] d, float[3] e) {{ d, e = {TWICE} }},
    else_branch = q () => (float[3] f, float[3] f) {{ f = Abs(x) }}>"""


IN_A_FUNCTION = f"""{{ y, z = test.Choose(flag, x) }}
    <domain: "test", opset_import: ["": 21]> Choose (flag, x) => (y, z) {{ y, z = {TWICE} }}"""


@pytest.mark.parametrize(
    "body",
    [f"{{ y, z = {TWICE} }}", f"{{ y, z = {NESTED} }}", IN_A_FUNCTION],
    ids=["plain", "nested", "in a function"],
)
def test_a_branch_that_gives_one_value_twice(body, tmp_path):
    model = models.build(f"(bool flag, float[3] x) => (float[3] y, float[3] z) {body}")
    for options in {}, {"cache_dir": tmp_path}, {"cache_dir": tmp_path}:
        session = ort.Session(model, **options)
        binding = session.bind()
        for step, flag in enumerate([True, *[False] * WARM, True]):
            x = np.full(3, step + 1, "f")
            binding.inputs["flag"][...], binding.inputs["x"][...] = flag, x
            binding.run()
            for outputs in session(flag, x), binding.outputs:
                assert_same(list(outputs.values()), [-x if flag else x] * 2)


class RandomModel:
    """A model whose subgraphs give their outputs in every way that ONNX allows.

    All its values are of one kind. `x` and `w` are inputs, and `rows` stacks three tensors.
    """

    def __init__(self, seed):
        self.random = choose = random.Random(seed)
        self.kind = choose.choice(["float", "string", "sequence", "optional"])
        self.is_tensor = self.kind in ("float", "string")
        first_opset = {"sequence": 13, "optional": 16}.get(self.kind, 9)
        self.opset = choose.choice([each for each in (9, 11, 13, 16, 21) if each >= first_opset])
        self.element = "string" if self.kind == "string" else "float"
        tensor = f"{self.element}[2]"
        wrapped = {"sequence": f"seq({tensor})", "optional": f"optional({tensor})"}
        self.type = wrapped.get(self.kind, tensor)
        self.has_identity = self.is_tensor or self.opset > 13
        self.names = (f"v{number}" for number in range(10**6))

    def feed(self, flag):
        rows = np.arange(10).reshape(5, 2).astype("f")
        if self.kind == "string":
            rows = np.char.multiply(rows.astype(str), 9).astype(object)
        x, w = ([row] if self.kind == "sequence" else row for row in rows[:2])
        return {"x": x, "w": w, "rows": rows[2:], "flag": np.array(flag), "n": np.array(3)}

    def proto(self):
        node, results, stacks = self.owner(["x", "w"], depth=0)
        outputs = [f"{self.type} {name}" for name in results]
        outputs += [f"{self.element}[3,2] {name}" for name in stacks]
        # This shows whether the subgraph has emptied an input.
        after = self.fresh("last", "x")
        inputs = f"{self.type} x, {self.type} w, {self.element}[3,2] rows, bool flag, int64 n"
        constants = "<int64[2] swap = {1, 0}, int64 zero = {0}, bool yes = {1}>"
        signature = f"({inputs}) => ({', '.join(outputs)}, {self.type} last) {constants}"
        return models.proto(f"{signature} {{ {node} {after} }}", self.opset)

    def fresh(self, name, source):
        if self.kind == "sequence":
            return (
                f"{name}a = SequenceAt({source}, zero)  {name} = SequenceInsert({source}, {name}a)"
            )
        if self.kind == "optional":
            return f"{name}a = OptionalGetElement({source}) {name}b = Neg({name}a) {name} = Optional({name}b)"
        return f"{name} = Gather({source}, swap)"

    def graph(self, inputs, visible, count, depth, first_input="", first_output="", is_scan=False):
        visible, nodes = [*visible, *inputs], []
        for _ in range(self.random.randrange(4)):
            name, source = next(self.names), self.random.choice(visible)
            step = self.random.choice(["fresh", "identity", "nested"])
            if step == "nested" and depth < 2:
                node, results, _ = self.owner(visible, depth + 1)
                nodes.append(node)
                visible += results
                continue
            is_identity = step == "identity" and self.has_identity
            nodes.append(
                f"{name} = Identity({source})" if is_identity else self.fresh(name, source)
            )
            visible.append(name)
        # The runtime's Scan needs shapes, which it cannot always infer.
        declared = f"{self.type} " if is_scan or self.random.random() < 0.5 else ""
        outputs = ", ".join(declared + self.random.choice(visible[-4:]) for _ in range(count))
        typed = ", ".join(f"{self.type} {name}" for name in inputs)
        return f"g ({first_input}{typed}) => ({first_output}{outputs}) {{ {' '.join(nodes)} }}"

    def owner(self, visible, depth):
        """A node with subgraphs, its outputs of the model's kind, and those that are stacked."""
        operator = self.random.choice(["If", "Loop", "Scan"] if self.is_tensor else ["If", "Loop"])
        results, inputs = ([next(self.names) for _ in range(2)] for _ in range(2))
        can_stack = operator == "Scan" or self.kind == "float" or runtime_is_at_least(28)
        stack_count = 2 if self.is_tensor and operator != "If" and can_stack else 0
        stacks = [next(self.names) for _ in range(stack_count)]
        start = ", ".join(self.random.choice(visible) for _ in results)
        if operator == "If":
            yes, no = (self.graph([], visible, 2, depth) for _ in range(2))
            call = f"If(flag) <then_branch = {yes}, else_branch = {no}>"
        elif operator == "Loop":
            turn, go = next(self.names), next(self.names)
            ends = f"int64 {turn}, bool {go}, ", f"bool {go}, "
            body = self.graph(inputs, visible, 2 + stack_count, depth, *ends)
            call = f"Loop(n, yes, {start}) <body = {body}>"
        else:
            body = self.graph([*inputs, next(self.names)], visible, 4, depth, is_scan=True)
            call = f"Scan({start}, rows) <num_scan_inputs = 1, body = {body}>"
        return f"{', '.join(results + stacks)} = {call}", results, stacks


class Optional(OpRun):
    """The reference's own wraps the value in a list, which its other operators do not expect."""

    def _run(self, x, type=None):
        return (x,)


def as_lists(value):
    return [as_lists(item) for item in value] if isinstance(value, list) else value.tolist()


@in_subprocess
def test_any_subgraph_gives_what_the_reference_does():
    for seed in range(150):
        model = RandomModel(seed)
        proto = model.proto()
        level = model.random.choice(["none", "all"])
        session = ort.Session(proto.SerializeToString(), optimization=level, log_level="error")
        for flag in True, False, True:
            expected = ReferenceEvaluator(proto, new_ops=[Optional]).run(None, model.feed(flag))
            actual = session.run(model.feed(flag))
            assert as_lists(list(actual)) == as_lists(expected), onnx.printer.to_text(proto)


@pytest.mark.parametrize("opset", [9, 13, 21])
def test_a_scan_that_gives_an_untyped_value_twice(opset):
    model = models.build("""(float[1] x, float[2,1] rows) => (float[1] y, float[2,1] z) {
        y, z = Scan(x, rows) <num_scan_inputs = 1,
            body = b (float[1] sum, float[1] row) => (new, new) { new = Add(sum, row) }> }""", opset)  # fmt: skip
    assert as_lists(list(ort.Session(model)([10], [[1], [2]]))) == [[13], [[11], [13]]]


def test_a_sequence_map_that_gives_its_item_twice():
    model = models.build("""(seq(float[N]) x) => (seq(float[N]) y, seq(float[N]) z) {
        y, z = SequenceMap(x) <body = b (float[N] item) => (float[N] item, float[N] item) {}> }""")
    items = [f32(1, 2), f32(3)]
    assert_same(list(ort.Session(model)(items)), [items, items])


@collects_strings
def test_a_loop_that_collects_strings_in_an_opset_without_where():
    model = models.build("""(int64 n, bool t, string[1] x) => (string[1] y, string[N,1] z) {
        y, z = Loop(n, t, x) <body = b (int64 i, bool c, string[1] a) => (bool d, o, s) {
            d = Identity(c)  o = Identity(a)  s = Identity(a) }> }""", opset=8)  # fmt: skip
    assert as_lists(list(ort.Session(model)(2, True, ["hi"]))) == [["hi"], [["hi"]] * 2]


# This reads the Loop's first input, and cannot run until the Loop has ended.
READ_AFTERWARDS = "size = SequenceLength(y)  first = Sub(size, size)  after = SequenceAt(x, first)"


IMPORTS = '<domain: "test", opset_import: ["": 21, "test": 1]>'
PASSING_FUNCTIONS = f"""{IMPORTS} Second (u, v) => (t) {{ t = Identity(v) }}
    {IMPORTS} Twice (u) => (v, t) {{ v = SequenceConstruct(u)  t = Identity(v) }}"""


def choice_of(name, condition="go"):
    return f"""If({condition}) <then_branch = t () => (c) {{ c = Identity({name}) }},
        else_branch = e () => (d) {{ d = Identity({name}) }}>"""


def passing_loop(outputs, nodes="", opset=21):
    """It carries two sequences, and reads an item of the first in each turn."""
    kind = "seq(float[])"
    return models.build(f"""(int64 n, {kind} x, {kind} w)
        => ({kind} y, {kind} z, float[N,M] items, float[] after) {{
        y, z, items = Loop(n, , x, w) <body = b (int64 i, bool go, {kind} p, {kind} q)
            => (bool go, {outputs}, float[] item) {{
            zero = Sub(i, i)  item = SequenceAt(p, zero) {nodes} }}>
        {READ_AFTERWARDS} }} {PASSING_FUNCTIONS * ("test." in nodes)}""", opset)  # fmt: skip


@pytest.mark.parametrize("turns", [1, 2, 3])
@pytest.mark.parametrize(
    "outputs",
    ["p, q", "q, p", "p, p", "same, p", "p, same", "same, same", "x, p", "q, w", "outer, q"],
)
@pytest.mark.parametrize(
    "passing", ["Identity(VALUE)", "test.Second(item, VALUE)", choice_of("VALUE", "yes")],
    ids=["Identity", "function", "If"],
)  # fmt: skip
def test_a_loop_that_passes_sequences_on_empties_none(outputs, turns, passing):
    same, outer = (passing.replace("VALUE", name) for name in "px")
    nodes = f"yes = Constant<value = bool {{1}}>()  same = {same}  outer = {outer}"
    model = passing_loop(outputs, nodes)
    items = {"x": [f32(1, 2)], "w": [f32(3, 4), f32(5, 6)]}
    feed = {"n": np.array(turns), **items}
    expected = list(items.values())
    for _ in range(turns):
        values = items | {"p": expected[0], "same": expected[0], "q": expected[1]}
        values["outer"] = items["x"]
        expected = [values[name] for name in outputs.split(", ")]
    y, z, _, after = ort.Session(model).run(feed)
    assert_same([y, z, after], [*expected, f32(1, 2)])


@pytest.mark.parametrize(
    ("outputs", "nodes", "opset"),
    [("p, q", "", 13), ("q, p", "", 21), ("a, b", "a = Identity(p)  b = Identity(q)", 21)],
)
def test_a_sequence_that_is_passed_on_is_not_copied_in_each_turn(outputs, nodes, opset):
    session = ort.Session(passing_loop(outputs, nodes, opset), profile=True)
    assert session(50, [f32(1)], [f32(1)])["items"].tolist() == [[1]] * 50
    calls = {cost.operator: cost.calls for cost in session.end_profiling().summary()}
    assert calls["SequenceAt"] >= 50 and calls.get("If", 0) + calls["Loop"] < 5


def test_a_sequence_that_a_function_or_a_branch_gives_is_not_copied_again():
    nodes = f"a = test.Second(item, p)  b = {choice_of('q')}"
    session = ort.Session(passing_loop("a, b", nodes), profile=True)
    assert_same(list(session(50, [f32(1)], [f32(2)]))[:2], [[f32(1)], [f32(2)]])
    calls = {cost.operator: cost.calls for cost in session.end_profiling().summary()}
    assert calls["If"] == 50


def test_a_loop_whose_function_gives_one_sequence_twice():
    session = ort.Session(passing_loop("a, b", "a, b = test.Twice(item)"))
    assert_same(list(session(2, [f32(1)], [f32(2)]))[:2], [[f32(1)], [f32(1)]])


@pytest.mark.parametrize("level", ["none", "all"])
def test_a_rewritten_model_can_be_saved_and_loaded_again(level, tmp_path):
    model = models.build("""(bool flag, float[2] x) => (float[2] y, float[2] z) { y, z = If(flag) <
        then_branch = t () => (float[2] a, float[2] a) { a = Constant<value_floats = [5.0, 6.0]>() },
        else_branch = e () => (float[2] b, float[2] c) { b = Neg(x)  c = Abs(x) }> }""")
    for number in range(3):
        saved = tmp_path / f"{number}.onnx"
        session = ort.Session(model, save_optimized=saved, optimization=level, log_level="error")
        assert as_lists(list(session(True, [1, 2]))) == [[5, 6]] * 2
        model = saved


BRANCH = "t () => (float[2] a, float[2] a) { a = Constant<value_floats = [5.0, 6.0]>() }"
CHOICE = "(c) => (y, z) { y, z = If(c) <then_branch: graph = @way, else_branch: graph = @way> }"


@pytest.mark.parametrize(
    ("call", "functions"),
    [
        (f"test.F <way = {BRANCH}>", f"{IMPORTS} F <way> {CHOICE}"),
        ("test.F", f"{IMPORTS} F <way: graph = {BRANCH}> {CHOICE}"),
        (
            f"test.G <given = {BRANCH}>",
            f"""{IMPORTS} F <way> {CHOICE}
            {IMPORTS} G <given> (c) => (y, z) {{ y, z = test.F <way: graph = @given> (c) }}""",
        ),
    ],
    ids=["argument", "default", "handed on"],
)
def test_a_branch_that_is_an_attribute_of_a_function(call, functions):
    graph = f"(bool c) => (float[2] y, float[2] z) {{ y, z = {call} (c) }} {functions}"
    assert as_lists(list(ort.Session(models.build(graph))(True))) == [[5, 6]] * 2


def test_a_loop_whose_body_is_an_attribute_of_a_function_empties_no_sequence():
    session = ort.Session(models.build(f"""(int64 n, seq(float[]) x) => (seq(float[]) y, float[] after) {{
        y = test.F <turn = b (int64 i, bool go, seq(float[]) p) => (bool go, seq(float[]) p) {{}}> (n, x)
        {READ_AFTERWARDS} }}
        {IMPORTS} F <turn> (n, x) => (y) {{ y = Loop(n, , x) <body: graph = @turn> }}"""))  # fmt: skip
    assert_same(list(session(2, [f32(1, 2)])), [[f32(1, 2)], f32(1, 2)])


def test_a_loop_passes_on_an_optional_that_is_empty():
    kind = "optional(seq(float[]))"
    model = models.build(f"""(int64 n, {kind} x) => ({kind} y) {{ y = Loop(n, , x)
        <body = b (int64 i, bool go, {kind} p) => (bool go, {kind} q) {{ q = Identity(p) }}> }}""")
    assert ort.Session(model)(2, None)["y"] is None


def test_a_model_that_loads_only_once_it_is_rewritten_can_be_inspected():
    model = models.build("""(bool c, float[1] x) => (float[1] y) {
        y = If(c) <then_branch = t () => (x) {}, else_branch = e () => (x) {}> }""")
    assert ort.inspect_model(model).outputs == ort.Session(model).outputs
