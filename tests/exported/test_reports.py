"""`ort-inspect` and `trace` on real exports."""

import json

import numpy as np
import pytest

import ort_cffi as ort
from ort_cffi.cli import main

from support import need


def report(capsys, path, flags):
    assert main([str(path), "--json", *flags.split()]) == 0
    return json.loads(capsys.readouterr().out)


def test_a_decoder_fits_on_a_screen(smollm2, capsys):
    assert main([str(smollm2 / "model.onnx")]) == 0
    text = capsys.readouterr().out
    assert len(text.splitlines()) < 50 and "session.stream()" in text


@pytest.mark.parametrize("flags", ["", "--dim past_sequence_length=9"])
def test_a_decoder_runs_though_its_head_size_is_not_declared(smollm2_int4, capsys, flags):
    trial = report(capsys, smollm2_int4 / "model.onnx", f"--run --runs 1 {flags}")["run"]
    assert trial["outputs"]["logits"]["shape"] == [1, 1, 49152]


def test_a_decoder_runs_a_batch_of_prompts(smollm2_int4, capsys):
    flags = "--run --runs 1 --dim batch_size=2 --dim sequence_length=3"
    trial = report(capsys, smollm2_int4 / "model.onnx", flags)["run"]
    assert trial["outputs"]["logits"]["shape"] == [2, 3, 49152]


@pytest.mark.parametrize("name", ["decoder_model_merged", "decoder_with_past_model"])
def test_a_decoder_of_an_encoders_output_runs(whisper_tiny, capsys, name):
    trial = report(capsys, whisper_tiny / f"{name}.onnx", "--run --runs 1")["run"]
    assert trial["outputs"]["logits"]["shape"] == [1, 1, 51865]


def test_an_image_model_of_dynamic_size_runs(resnet50, capsys):
    trial = report(capsys, resnet50 / "model.onnx", "--run --runs 1")["run"]
    assert trial["outputs"]["logits"]["shape"] == [1, 1000]


def test_a_decoder_is_traced_with_its_last_position_alone(smollm2_int4):
    feed = {"input_ids": np.array([[1, 2, 3]]), "attention_mask": np.ones((1, 3), np.int64)}
    names = [f"past_key_values.{layer}.{part}" for layer in range(30) for part in ("key", "value")]
    feed |= dict.fromkeys(names, np.zeros((1, 3, 0, 64), np.float32))
    found = ort.trace(smollm2_int4 / "model.onnx", feed, last_position=True)
    assert found["logits"].shape == (1, 1, 49152) and found.first_nan is None


def test_t5_overflows_in_float16_until_the_manual_is_followed(t5_small, official):
    need("sympy")
    import onnx
    from onnxruntime.transformers.onnx_model import OnnxModel

    path, tokens = t5_small / "encoder_model.onnx", np.array([[37, 629, 19, 1627, 5, 1]])

    def traced(kept):
        half = OnnxModel(onnx.load(path))
        half.convert_float_to_float16(use_symbolic_shape_infer=False, node_block_list=kept)
        return ort.trace(path, [tokens, np.sign(tokens)], against=half.model)

    found = traced(())
    assert found.first_overflow.node == "/block.0/layer.0/layer_norm/Pow"
    mended = traced(found.keep_in_float32)
    assert mended.first_overflow is None and mended.outputs[0].differs is False
