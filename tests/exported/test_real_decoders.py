"""Streams on real decoders give the tokens of a plain loop on the official package."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import ort_cffi as ort

STEPS = 8
# Whisper's special tokens start here. On noise it would only ever choose the one that ends a text.
WORDS = 50257


def plain_loop(session, prompt, **fixed):
    """Greedy tokens, with every mask, position and cache handled by hand."""
    names = [each.name for each in session.get_outputs()]
    inputs = {each.name: each.shape for each in session.get_inputs()}
    past = {
        name: np.zeros((1, shape[1], 0, 64), "f")
        for name, shape in inputs.items()
        if "past" in name
    }
    tokens, cached = list(prompt), 0
    for _ in range(STEPS):
        feed = {
            "input_ids": np.array([tokens[cached:]]),
            "attention_mask": np.ones((1, len(tokens)), np.int64),
            "position_ids": np.arange(cached, len(tokens))[None],
            "use_cache_branch": np.array([cached > 0]),
            **fixed,
            **past,
        }
        logits, *presents = session.run(None, {name: feed[name] for name in inputs})
        for name, value in zip(names[1:], presents, strict=True):
            if not (cached and "encoder" in name):
                past[name.replace("present", "past_key_values")] = value
        cached = len(tokens)
        tokens.append(int(logits[0, -1, :WORDS].argmax()))
    return tokens[len(prompt) :]


def greedy(stream, logits):
    """Each row's tokens, from the logits of its prompt on."""
    tokens = [logits[:, -1:, :WORDS].argmax(axis=2)]
    while len(tokens) < STEPS:
        tokens.append(stream.run({"input_ids": tokens[-1]})["logits"][..., :WORDS].argmax(axis=2))
    return np.hstack(tokens).tolist()


def encode(folder, text):
    from tokenizers import Tokenizer

    return list(Tokenizer.from_file(str(folder / "tokenizer.json")).compile().encode(text).ids)


def check_decoder(official, folder):
    path = folder / "model.onnx"
    long = encode(folder, " ".join(f"Room {n} is beside room {n + 1}." for n in range(30)))
    short = encode(folder, "The days of the week are Monday, Tuesday,")
    assert len(long) > 256 or "gpt2" in folder.name
    theirs = official.InferenceSession(path)
    expected = [plain_loop(theirs, prompt) for prompt in (long, short)]
    assert len(set(expected[1])) > 3

    session = ort.Session(path, last_position=True)
    stream = session.stream()
    (logits,) = stream([long])
    assert logits.shape[:2] == (1, 1) and greedy(stream, logits) == expected[:1]
    stream.rewind(STEPS + 1)
    assert greedy(stream, stream([long[-2:]])["logits"]) == expected[:1]
    if "optimum" not in folder.name:  # That export works its positions out, and has no limit.
        with pytest.raises(ort.InputError, match=r"at most (8192|1024) positions"):
            stream([long * 40])

    stream.reset()
    padded = {"input_ids": [[0, 0, 0, *short], [*short[:3], *short]]}
    padded["attention_mask"] = [[0] * 3 + [1] * len(short), [1] * (3 + len(short))]
    assert greedy(stream, stream.run(padded)["logits"])[0] == expected[1]

    def converse(prompt):
        stream = batcher.stream()
        return greedy(stream, stream([prompt])["logits"])[0]

    with ort.Batcher(session) as batcher, ThreadPoolExecutor(4) as threads:
        said = list(threads.map(converse, [long, short, short[:-2], short]))
    assert [said[0], said[1], said[3]] == [*expected, expected[1]]
    assert batcher.stats.runs < batcher.stats.requests and batcher.stats.stopped == ()


def test_smollm2(official, smollm2):
    check_decoder(official, smollm2)


def test_distilgpt2(official, distilgpt2):
    check_decoder(official, distilgpt2)


def check_encoder_decoder(official, folder, prompt, encoded):
    theirs = official.InferenceSession(folder / "decoder_model_merged.onnx")
    expected = plain_loop(theirs, prompt, **encoded)
    assert len(set(expected)) > 1
    first = {"input_ids": [prompt], **encoded}

    merged = ort.Session(folder / "decoder_model_merged.onnx").stream()
    (logits,) = merged.run(first)
    merged.reorder([0, 0])
    assert greedy(merged, logits[[0, 0]]) == [expected] * 2

    outputs = ort.Session(folder / "decoder_model.onnx").run(first)
    masks = {name: value for name, value in encoded.items() if "mask" in name}
    initial = {**outputs, **masks} if masks else outputs
    paired = ort.Session(folder / "decoder_with_past_model.onnx").stream(initial=initial)
    assert greedy(paired, outputs["logits"]) == [expected]


def test_whisper(official, whisper_tiny):
    features = np.random.default_rng(0).normal(size=(1, 80, 3000)).astype("f")
    (states,) = ort.Session(whisper_tiny / "encoder_model.onnx")(features)
    prompt = [50258, 50259, 50359, 50363, *encode(whisper_tiny, " One, two, three,")[2:-1]]
    check_encoder_decoder(official, whisper_tiny, prompt, {"encoder_hidden_states": states})


def test_t5(official, t5_small):
    text = np.array([encode(t5_small, "translate English to German: The house is very old.")])
    (states,) = ort.Session(t5_small / "encoder_model.onnx")(text, np.ones_like(text))
    encoded = {"encoder_hidden_states": states, "encoder_attention_mask": np.ones_like(text)}
    check_encoder_decoder(official, t5_small, [0], encoded)


def test_a_missing_mask_is_not_blamed_on_the_caches(t5_small):
    stream = ort.Session(t5_small / "decoder_model_merged.onnx").stream()
    with pytest.raises(ort.InputError, match=r"^Missing input: 'encoder_attention_mask'\.$"):
        stream.run({"input_ids": [[0]], "encoder_hidden_states": np.ones((1, 3, 512), "f")})
