"""examples/transcribe.py, on speech from a Piper voice."""

import json
import runpy
import sys
import wave
from itertools import takewhile
from pathlib import Path

import numpy as np
import pytest

import ort_cffi as ort

import pretrained
from support import ROOT, UNPOISONED, need, run_process, unavailable

EXAMPLE = ROOT / "examples/transcribe.py"
SAID = {
    "the house is very old": "ðə hˈaʊs ɪz vˈɛɹi ˈoʊld.",  # noqa: RUF001
    "she likes to read books in the morning": "ʃiː lˈaɪks tə ɹˈiːd bˈʊks ɪn ðə mˈɔːɹnɪŋ.",  # noqa: RUF001
}
START, END = [50258, 50259, 50359, 50363], 50257


@pytest.fixture(scope="module")
def sentences():
    """Each as 16-bit samples at 16 kHz."""
    need("huggingface_hub", "scipy", "tokenizers")
    from huggingface_hub import hf_hub_download
    from scipy.signal import resample_poly

    try:
        voice = pretrained.piper_voice()
        beside = f"en/en_US/ljspeech/medium/{voice.name}.json"
        settings = Path(hf_hub_download("rhasspy/piper-voices", beside))
    except OSError as error:
        unavailable(f"cannot download the voice: {type(error).__name__}")
    settings, session = json.loads(settings.read_bytes()), ort.Session(voice)

    def speak(phonemes):
        ids = [settings["phoneme_id_map"][each][0] for each in "_".join(f"^{phonemes}$")]
        # Scales of zero turn the voice's noise off.
        audio = session([ids], [len(ids)], [0, 1.1, 0])[0].ravel()
        return np.int16(resample_poly(audio, 16_000, settings["audio"]["sample_rate"]) * 2**14)

    return [speak(phonemes) for phonemes in SAID.values()]


def transcribe(folder, path, samples, *options, rate=16_000):
    with wave.open(str(path), "wb") as file:
        file.setparams((1, 2, rate, 0, "NONE", ""))
        file.writeframes(samples.tobytes())
    program = [sys.executable, EXAMPLE, folder, path, *options]
    return run_process(program, env=UNPOISONED, check=False)


def test_it_writes_what_is_said_in_each_clip(whisper_tiny, official, sentences, tmp_path):
    from tokenizers import Tokenizer

    from bench.decoders import plain_loop

    first, second = sentences
    samples = np.concatenate([np.pad(first, (0, 30 * 16_000 - len(first))), second])
    done = transcribe(whisper_tiny, tmp_path / "speech.wav", samples)
    lines = done.stdout.splitlines()
    assert [line.lower().rstrip(".") for line in lines] == list(SAID), done.stderr

    features = runpy.run_path(str(EXAMPLE))["log_mel"](second / 2**15)[None]
    encoder = official.InferenceSession(whisper_tiny / "encoder_model.onnx")
    (heard,) = encoder.run(None, {"input_features": features})
    decoder = official.InferenceSession(whisper_tiny / "decoder_model_merged.onnx")
    tokens = list(takewhile(END.__ne__, plain_loop(decoder, START, encoder_hidden_states=heard)))
    tokenizer = Tokenizer.from_file(whisper_tiny / "tokenizer.json").compile()
    assert lines[1] == tokenizer.decode(tokens).strip()


def test_it_refuses_what_it_would_mishear(whisper_tiny, tmp_path):
    need("tokenizers")
    job = whisper_tiny, tmp_path / "speech.wav", np.zeros(100, np.int16)
    assert "16 kHz" in transcribe(*job, rate=44_100).stderr
    assert "no language 'english'" in transcribe(*job, "--language=english").stderr
