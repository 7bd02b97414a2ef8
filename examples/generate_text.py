"""Continue a text by beam search: python examples/generate_text.py MODEL_FOLDER PROMPT [--beams 3]

The folder holds a decoder and its tokenizer. This exports one, and prints the folder:

    python tools/exports.py distilgpt2

That needs `uv`, and the search needs `tokenizers`.
"""

import argparse
import json
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from tokenizers import Tokenizer

import ort_cffi as ort

type Tokens = NDArray[np.int64]  # There is a row for each text.
type Scores = NDArray[np.float32]


def beam_search(
    session: ort.Session, prompt: list[int], count: int, end: int, beams: int
) -> list[int]:
    """Keep the likeliest few texts at each step, and give the best. One beam is a greedy search."""
    stream, tokens, scores = session.stream(), np.array([prompt]), np.zeros(1, np.float32)
    for _ in range(count):
        (logits,) = stream.run({"input_ids": tokens[:, stream.length :]})
        rows, tokens, scores = extend(tokens, scores, logits[:, -1], end, beams)
        if tokens[0, -1] == end:  # Scores only fall, so no other text can overtake this one.
            break
        stream.reorder(rows)
    return prompt + until_end(tokens[0, len(prompt) :].tolist(), end)


def extend(
    tokens: Tokens, scores: Scores, logits: Scores, end: int, beams: int
) -> tuple[Tokens, Tokens, Scores]:
    """The best texts with one more token, best first: their old rows, tokens and log probabilities."""
    shifted = logits - logits.max(axis=1, keepdims=True)
    gains = shifted - np.log(np.exp(shifted).sum(axis=1, keepdims=True))
    # A text that has ended repeats its end, and keeps its score. The prompt has no score yet.
    has_ended = (tokens[:, -1] == end) & (scores < 0)
    gains[has_ended], gains[has_ended, end] = -np.inf, 0
    totals = (scores[:, None] + gains).ravel()
    best = np.argpartition(-totals, beams)[:beams]
    best = best[np.argsort(-totals[best])]
    rows, added = np.divmod(best, logits.shape[1])
    return rows, np.column_stack([tokens[rows], added]), totals[best]


def until_end(added: list[int], end: int) -> list[int]:
    return added[: added.index(end) + 1] if end in added else added


def main() -> None:
    parser = argparse.ArgumentParser(description="Continue a text.")
    parser.add_argument("model_folder", type=Path)
    parser.add_argument("prompt")
    parser.add_argument("--beams", type=int, default=1, help="how many texts to keep; 1 is greedy")
    parser.add_argument("--tokens", type=int, default=20, help="the most tokens to add")
    arguments = parser.parse_args()
    if arguments.beams < 1:
        parser.error("--beams must be at least 1")

    folder = arguments.model_folder
    session = ort.Session(folder / "model.onnx", last_position=True)
    tokenizer = Tokenizer.from_file(folder / "tokenizer.json").compile()
    special = json.loads((folder / "tokenizer_config.json").read_bytes())
    [end] = tokenizer.encode(special["eos_token"], add_special_tokens=False).ids
    prompt = list(tokenizer.encode(arguments.prompt or special["bos_token"]).ids)
    print(tokenizer.decode(beam_search(session, prompt, arguments.tokens, end, arguments.beams)))


if __name__ == "__main__":
    main()
