"""What a model's operators let us assume."""

import pytest

from ort_cffi.loading.recipe import Recipe

import models


def loaded(graph):
    return Recipe(models.build(graph), {}).load()


def branch(node):
    return f"""y = If(c) <then_branch = t () => (float[2] a) {{ {node} }},
        else_branch = e () => (float[2] b) {{ b = Neg(x) }}>"""


LOOP = """{} = Loop(n, , x) <body = body (int64 i, bool go, float[2] old)
    => (bool again, float[2] new) {{ again = Identity(go)  new = Neg(old) }}>"""


@pytest.mark.parametrize(
    ("nodes", "is_repeatable", "may_empty"),
    [
        ("y = Relu(x)", True, False),
        ("y = com.microsoft.Gelu(x)", True, False),
        ("y = ai.onnx.ml.Binarizer(x)", True, False),
        (branch("a = Abs(x)"), True, False),
        ("y = RandomUniformLike(x)", False, False),
        (branch("a = RandomUniformLike(x)"), False, False),
        (LOOP.format("y"), False, True),
        (branch(LOOP.format("a")), False, True),
        ("y = com.microsoft.SampleOp(x)", False, True),
    ],
)
def test_only_listed_operators_are_trusted(nodes, is_repeatable, may_empty):
    inputs = "float[2] x, bool c, int64 n, string[1] s, seq(float[2]) q"
    model = loaded(f"({inputs}) => (float[2] y) {{ {nodes} }}")
    assert model.is_repeatable() == is_repeatable
    assert [model.may_empty(name) for name in "xsq"] == [False, may_empty, may_empty]


def test_real_models_are_repeatable(silero, minilm):
    assert Recipe(silero, {}).load().is_repeatable() and Recipe(minilm, {}).load().is_repeatable()
