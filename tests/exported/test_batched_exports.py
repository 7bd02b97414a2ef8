"""The graphs of real exports show that their rows are independent, or name the node that mixes them."""

import numpy as np
import pytest

import ort_cffi as ort
from ort_cffi.serving.independence.graphs import row_axes
from ort_cffi.session import runner_of

RANDOM = np.random.default_rng(0)


@pytest.mark.parametrize(
    ("export", "file"),
    [
        *((name, "model.onnx") for name in ["reranker", "resnet50", "detr", "distilgpt2"]),
        *((f"smollm2_{kind}", "model.onnx") for kind in ["int4", "float32", "optimum"]),
        *(
            (name, f"{part}.onnx")
            for name in ["whisper_tiny", "t5_small"]
            for part in ["encoder_model", "decoder_with_past_model", "decoder_model_merged"]
        ),
    ],
)
def test_every_output_has_independent_rows(request, export, file):
    session = ort.Session(request.getfixturevalue(export) / file, optimization="none")
    axes = {info.name: 0 for info in session.inputs if info.name != "use_cache_branch"}
    found = row_axes(runner_of(session).model, axes, {"use_cache_branch": np.array([False])})
    assert set(found.values()) == {0}


def text_feeds(count):
    ids = RANDOM.integers(1000, 20000, (count, 1, 12))
    return [[each, np.ones_like(each), 0 * each] for each in ids]


def test_a_reranker_merges_without_checks(reranker):
    session, feeds = ort.Session(reranker / "model.onnx", threads=1), text_feeds(60)
    with ort.Batcher(session) as batcher:
        for feed, (score,) in zip(feeds, batcher.map(feeds), strict=True):
            np.testing.assert_allclose(score, session.run(feed)[0], atol=1e-4)
    assert batcher.stats.runs < 60 and batcher.stats.checks == 0 and not batcher.stats.stopped


def test_steps_of_a_decoder_merge(smollm2_float32):
    session = ort.Session(smollm2_float32 / "model.onnx", threads=ort.usable_cores())
    pasts = [info.name for info in session.inputs if info.name.startswith("past")]
    feeds = [
        {"input_ids": [[token]], "attention_mask": [[1] * 4]}
        | {name: RANDOM.random((1, 3, 3, 64), np.float32) for name in pasts}
        for token in range(100, 116)
    ]
    with ort.Batcher(session) as batcher:
        for feed, outputs in zip(feeds, batcher.map(feeds), strict=True):
            np.testing.assert_allclose(outputs[0], session.run(feed)[0], atol=1e-2)
    assert batcher.stats.runs < 16 and not batcher.stats.stopped


def test_int8_minilm_runs_each_feed_alone(minilm_int8):
    session, feeds = ort.Session(minilm_int8, threads=1), text_feeds(30)
    with ort.Batcher(session, pad=0) as batcher:
        for feed, (states,) in zip(feeds, batcher.map(feeds), strict=True):
            assert np.array_equal(states, session.run(feed)[0])
    assert batcher.stats.runs == 30 and "DynamicQuantizeLinear" in batcher.stats.stopped[0]
