"""`last_position=`, `outputs=` and the ownership of weights, on real exports."""

import shutil

import numpy as np
import pytest

import ort_cffi as ort

from support import in_subprocess

TOKENS = np.array([[5, 310, 27, 4, 1200], [9, 8, 700, 61, 33]])
SIZES = {"batch_size": 2, "kv_cache_dim": 64, "encoder_sequence_length": 3}


def first_feed(session, past=0):
    """Five tokens in each of two rows, after a cache of `past` random positions."""
    random = np.random.default_rng(0)
    feed = {
        "input_ids": TOKENS,
        "attention_mask": np.ones((2, past + 5), np.int64),
        "encoder_attention_mask": np.ones((2, 3), np.int64),
        "position_ids": np.tile(np.arange(5), (2, 1)),
        "use_cache_branch": [past > 0],
    }
    for value in session.inputs:
        sizes = zip(value.shape, value.dim_names, strict=True)
        shape = [size or SIZES.get(name, past) for size, name in sizes]
        feed.setdefault(value.name, random.random(shape, "f"))
    return {value.name: feed[value.name] for value in session.inputs}


def check_last_position(path, pasts=(0,)):
    with ort.Session(path) as whole:
        feeds = [first_feed(whole, past) for past in pasts]
        expected = [whole.run(feed, ["logits"])[0] for feed in feeds]
    session = ort.Session(path, last_position=True)
    for feed, logits in zip(feeds, expected, strict=True):
        np.testing.assert_allclose(session.run(feed)["logits"], logits[:, -1:], atol=1e-3)


def test_last_position_of_smollm2(smollm2):
    check_last_position(smollm2 / "model.onnx")


def test_last_position_of_gpt2(distilgpt2):
    check_last_position(distilgpt2 / "model.onnx")


@pytest.mark.parametrize("name", ["whisper_tiny", "t5_small"])
def test_last_position_in_both_branches_of_a_merged_decoder(request, name):
    check_last_position(request.getfixturevalue(name) / "decoder_model_merged.onnx", (0, 2))


def test_last_position_refuses_a_classifier(reranker):
    with pytest.raises(ort.ModelError, match="needs an output 'logits' of shape"):
        ort.Session(reranker / "model.onnx", last_position=True)


@pytest.mark.parametrize(
    ("name", "file", "output", "inputs"),
    [
        ("smollm2_int4", "model.onnx", "present.1.key", 6),
        ("whisper_tiny", "decoder_model_merged.onnx", "present.0.decoder.key", 3),
    ],
)
def test_an_early_output_needs_few_inputs(request, name, file, output, inputs):
    path = request.getfixturevalue(name) / file
    whole, session = ort.Session(path), ort.Session(path, outputs=[output])
    assert len(session.inputs) == inputs
    feed = first_feed(whole)
    [result] = session.run({value.name: feed[value.name] for value in session.inputs})
    np.testing.assert_allclose(result, whole.run(feed)[output], atol=1e-5)


@in_subprocess
def test_a_decoder_outlives_its_files(smollm2_int4, tmp_path):
    files = [shutil.copy(file, tmp_path) for file in sorted(smollm2_int4.glob("model.onnx*"))]
    session = ort.Session(files[0])
    feed = first_feed(session)
    expected = ort.Session(smollm2_int4 / "model.onnx", map_weights=True).run(feed)["logits"]
    for file in files:
        open(file, "wb").close()
    np.testing.assert_array_equal(session.run(feed)["logits"], expected)
