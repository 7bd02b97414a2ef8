"""`Session(seed=)`."""

import pickle

import numpy as np
import onnx.parser
import pytest

import ort_cffi as ort

import models
from support import assert_same, run_scenario

HALVES = np.full((1, 64), 0.5, np.float32)
NODES = {
    "RandomNormal": "y = RandomNormal<shape=[1, 64]>()",
    "RandomUniform": "y = RandomUniform<shape=[1, 64]>()",
    "RandomNormalLike": "y = RandomNormalLike(x)",
    "RandomUniformLike": "y = RandomUniformLike(x)",
    "Bernoulli": "y = Bernoulli(x)",
    "Multinomial": "picks = Multinomial<sample_size=64>(x)  y = Cast<to=1>(picks)",
    "Dropout": 'training = Constant<value=bool {1}>()  y = Dropout(x, "", training)',
}
# Each output is noise from another place. `Pair` calls `Noise` twice, and is called twice itself.
EVERYWHERE = onnx.parser.parse_model("""
    <ir_version: 10, opset_import: ["": 21, "local": 1]>
    main (float[1,64] x) => (float[1,64] a, float[1,64] b, float[1,64] c, float[1,64] d,
                             float[1,64] e, float[1,64] f, float[2,1,64] g)
    <int64 two = {2}, bool yes = {1}> {
        a = RandomUniformLike(x)
        b = RandomUniformLike(x)
        c, d = local.Pair(x)
        e, f = local.Pair(x)
        g = Loop(two, yes) <body = body (int64 i, bool go) => (bool again, float[1,64] drawn) {
            again = Identity(go)
            drawn = If(go) <
                then_branch = first () => (float[1,64] own) { own = RandomUniformLike(x) },
                else_branch = second () => (float[1,64] called) { called = local.Noise(x) }>
        }>
    }
    <domain: "local", opset_import: ["": 21]>
    Noise (x) => (y) { y = RandomUniformLike(x) }
    <domain: "local", opset_import: ["": 21, "local": 1]>
    Pair (x) => (y, z) { y = local.Noise(x)  z = local.Noise(x) }
""").SerializeToString()


def with_nodes(nodes, opset=21):
    return models.build(f"(float[1,64] x) => (float[1,64] y) {{ {nodes} }}", opset)


def draws(session):
    """The rows of every output of two runs."""
    return np.vstack([each.reshape(-1, 64) for _ in range(2) for each in session(HALVES)])


def rows(array):
    return {row.tobytes() for row in array}


@pytest.mark.parametrize("operator", NODES)
def test_each_operator_follows_the_seed(operator):
    model = with_nodes(NODES[operator])
    first, again, other = (draws(ort.Session(model, seed=seed)) for seed in (0, 0, 1))
    assert_same(again, first)
    assert len(rows(first) | rows(other)) == 4


@pytest.mark.parametrize("optimization", ["none", "all"])
def test_every_node_and_call_has_a_series_of_its_own(optimization):
    first, other = (
        draws(ort.Session(EVERYWHERE, seed=seed, optimization=optimization)) for seed in (7, 8)
    )
    assert len(rows(first) | rows(other)) == len(first) + len(other) == 32


def test_nearby_seeds_give_unrelated_numbers():
    model = with_nodes(NODES["RandomUniformLike"])
    firsts = [ort.Session(model, seed=seed)(HALVES)[0][0, 0] for seed in range(40)]
    assert 0.35 < np.mean(firsts) < 0.65
    assert np.std(np.diff(firsts) % 1) > 0.2


def test_a_pickled_session_starts_again_in_another_process(tmp_path):
    session = ort.Session(EVERYWHERE, seed=-3)
    expected = session(HALVES)
    (tmp_path / "in.pickle").write_bytes(pickle.dumps((session, HALVES)))
    run_scenario("run_pickled", tmp_path / "in.pickle", tmp_path / "out.pickle")
    assert_same(pickle.loads((tmp_path / "out.pickle").read_bytes()), list(expected))


def test_the_cache_keeps_seeds_apart(tmp_path, caplog):
    seen = {seed: draws(ort.Session(EVERYWHERE, seed=seed)) for seed in (1, 2)}
    for seed in 1, 2, 1, 2:
        assert_same(draws(ort.Session(EVERYWHERE, seed=seed, cache_dir=tmp_path)), seen[seed])
    unseeded = draws(ort.Session(EVERYWHERE, cache_dir=tmp_path))
    assert rows(unseeded).isdisjoint(rows(seen[1]) | rows(seen[2]))
    assert "without the cache" not in caplog.text


def test_the_models_own_seeds_stay():
    model = onnx.parser.parse_model("""
        <ir_version: 10, opset_import: ["": 21, "local": 1]>
        main (float[1,64] x) => (float[1,64] a, float[1,64] b, float[1,64] c, float[1,64] d) {
            a = RandomUniformLike<seed=5.0>(x)
            b = local.Noise<start=5.0>(x)
            c = local.WithDefault(x)
            d = local.Noise(x)
        }
        <domain: "local", opset_import: ["": 21]>
        Noise <start> (x) => (y) { y = RandomUniformLike<seed: float = @start>(x) }
        <domain: "local", opset_import: ["": 21]>
        WithDefault <start: float = 5.0> (x) => (y) { y = RandomUniformLike<seed: float = @start>(x) }
    """).SerializeToString()
    unseeded, first, other = (ort.Session(model, seed=seed)(HALVES) for seed in (None, 1, 2))
    assert_same([*first[:3], *other[:3]], [unseeded["a"]] * 6)
    assert not np.array_equal(first["d"], other["d"])


def test_a_dropout_from_before_seeds_still_loads():
    assert_same(ort.Session(with_nodes("y = Dropout(x)", opset=10), seed=1)(HALVES)[0], HALVES)


def test_external_data_is_still_found(tmp_path):
    signature = "(float[1,64] x) => (float[1,64] y)"
    model = models.proto(f"{signature} {{ r = RandomUniformLike(x)  y = Add(r, w) }}", w=HALVES)
    expected = draws(ort.Session(model.SerializeToString(), seed=1))
    path = models.save_with_external_data(model, tmp_path / "m.onnx")
    for mapped in False, True:
        assert_same(draws(ort.Session(path, seed=1, map_weights=mapped)), expected)


def test_ort_format_takes_its_seed_when_it_is_converted(tmp_path):
    noise, plain = tmp_path / "noise.ort", tmp_path / "plain.ort"
    seeded = ort.Session(with_nodes(NODES["RandomNormalLike"]), seed=4, save_optimized=noise)
    assert_same(draws(ort.Session(noise)), draws(seeded))
    with pytest.raises(ort.ModelError, match=r"RandomNormalLike.*ORT format"):
        ort.Session(noise, seed=5)
    ort.Session(with_nodes("y = Neg(x)"), save_optimized=plain)
    assert_same(ort.Session(plain, seed=5)(HALVES)[0], -HALVES)


@pytest.mark.parametrize("seed", [1.5, "1", 2**64])
def test_a_bad_seed_is_refused(seed):
    with pytest.raises(ort.InputError, match="seed="):
        ort.Session(EVERYWHERE, seed=seed)


def test_a_function_that_calls_itself_is_refused():
    model = onnx.parser.parse_model("""
        <ir_version: 10, opset_import: ["": 21, "local": 1]>
        main (float[1] x) => (float[1] y) { y = local.Again(x) }
        <domain: "local", opset_import: ["": 21, "local": 1]>
        Again (x) => (y) { r = RandomUniformLike(x)  y = local.Again(r) }
    """)
    with pytest.raises(ort.ModelError):
        ort.Session(model.SerializeToString(), seed=1)
