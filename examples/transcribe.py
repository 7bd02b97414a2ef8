"""Write down what is said: python examples/transcribe.py MODEL_FOLDER SPEECH.wav [--language en]

The folder holds openai/whisper-tiny. This exports it, and prints the folder:

    python tools/exports.py whisper-tiny

That needs `uv`, and transcribing needs `tokenizers`.
"""

import argparse
import sys
import wave
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from unicodedata import category

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from tokenizers import Tokenizer

import ort_cffi as ort

type Floats = NDArray[np.floating]

RATE = 16_000
CLIP = 30 * RATE  # Whisper always hears 30 seconds.
WINDOW, HOP, BANDS = 400, 160, 80
MAX_TOKENS = 224
SILENCE = 1e-3  # In a clip that is quieter than this, Whisper would hear "you".


def transcribe(folder: Path, audio: Floats, language: str) -> Iterator[str]:
    """The text of each clip. Whisper may make up words for one that has only noise."""
    tokenizer = Tokenizer.from_file(folder / "tokenizer.json").compile()
    names = "startoftranscript", language, "transcribe", "notimestamps", "endoftext"
    *prompt, end = (tokenizer.token_to_id(f"<|{name}|>") for name in names)
    if None in prompt:
        sys.exit(f"Whisper has no language {language!r}. Give a code such as en or de.")
    encoder = ort.Session(folder / "encoder_model.onnx")
    decoder = ort.Session(folder / "decoder_model_merged.onnx")

    for clip in clips(audio):
        if np.abs(clip).max() < SILENCE:
            continue
        (heard,) = encoder(log_mel(clip)[None])
        stream, tokens = decoder.stream(), list[int]()
        # The stream keeps what the encoder heard, so only the first step needs it.
        (logits,) = stream.run({"input_ids": [prompt], "encoder_hidden_states": heard})
        while (token := int(logits[0, -1].argmax())) != end and len(tokens) < MAX_TOKENS:
            tokens.append(token)
            (logits,) = stream.run({"input_ids": [[token]]})
        yield tokenizer.decode(tokens).strip()


def clips(audio: Floats) -> Iterator[Floats]:
    """Up to 30 seconds each, cut at the quietest moment of the last five, to keep words whole."""
    while len(audio) > CLIP:
        tenths = audio[CLIP - 5 * RATE : CLIP].reshape(-1, RATE // 10)
        end = CLIP - int(np.square(tenths[::-1]).sum(axis=1).argmin()) * RATE // 10
        yield audio[:end]
        audio = audio[end:]
    if len(audio):
        yield audio


def log_mel(audio: Floats) -> Floats:
    """Whisper's features: the loudness of 80 bands of pitch, every 10 ms."""
    padded = np.pad(np.pad(audio, (0, CLIP - len(audio))), WINDOW // 2, "reflect")
    frames = sliding_window_view(padded, WINDOW)[:CLIP:HOP] * np.hanning(WINDOW + 1)[:-1]
    power = np.abs(np.fft.rfft(frames)) ** 2
    loudness = np.log10(np.maximum(mel_filters() @ power.T, 1e-10))
    return np.asarray(np.maximum(loudness, loudness.max() - 8) / 4 + 1, np.float32)


def mel_filters() -> Floats:
    """Triangles of equal area on Slaney's scale, which is linear to 1 kHz and then logarithmic."""
    step = np.log(6.4) / 27
    mels = np.linspace(0, 15 + np.log(RATE / 2 / 1000) / step, BANDS + 2)
    hertz = 1000 * np.where(mels < 15, mels / 15, np.exp((mels - 15) * step))
    pitches = np.fft.rfftfreq(WINDOW, 1 / RATE)
    triangles = sliding_window_view(hertz, 3)
    return np.array([np.interp(pitches, at, [0, 2 / (at[2] - at[0]), 0]) for at in triangles])


def read_wav(path: str) -> Floats:
    with suppress(wave.Error, EOFError), wave.open(path) as file:
        if (file.getframerate(), file.getnchannels(), file.getsampwidth()) == (RATE, 1, 2):
            return np.frombuffer(file.readframes(file.getnframes()), np.int16) / 2**15
    sys.exit("Whisper needs a WAV of 16-bit mono at 16 kHz: ffmpeg -i IN -ar 16000 -ac 1 OUT.wav")


def main() -> None:
    parser = argparse.ArgumentParser(description="Write down what is said.")
    parser.add_argument("model_folder", type=Path)
    parser.add_argument("speech", help="a WAV file")
    parser.add_argument("--language", default="en")
    arguments = parser.parse_args()
    for text in transcribe(arguments.model_folder, read_wav(arguments.speech), arguments.language):
        # A model can write the codes that control a terminal.
        print("".join(each for each in text if category(each) != "Cc"), flush=True)


if __name__ == "__main__":
    main()
