"""Continue a text: python examples/generate_text.py MODEL_FOLDER PROMPT [--beams 3] [--tokens 20]

The folder holds a decoder and its tokenizer. With the `torch` extra installed, this makes one:

    optimum-cli export onnx --model distilbert/distilgpt2 --task text-generation-with-past FOLDER
"""

import argparse
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

import ort_cffi as ort

Tokens = NDArray[np.int64]  # There is a row for each text.
Scores = NDArray[np.float32]


def greedy(session: ort.Session, prompt: list[int], count: int, end: int) -> list[int]:
    """Add the likeliest token, `count` times or until it is `end`."""
    stream, tokens, cached = session.stream(), np.array([prompt]), 0
    for _ in range(count):
        (logits,) = stream.run(feed(tokens, cached))
        cached = tokens.shape[1]
        tokens = np.column_stack([tokens, logits[:, -1].argmax(axis=1)])
        if tokens[0, -1] == end:
            break
    return list(map(int, tokens[0]))


def beam_search(
    session: ort.Session, prompt: list[int], count: int, end: int, beams: int
) -> list[int]:
    """Keep the likeliest few texts at each step, and give the best."""
    stream, tokens, cached = session.stream(), np.array([prompt]), 0
    scores = np.zeros(1, np.float32)
    for _ in range(count):
        (logits,) = stream.run(feed(tokens, cached))
        cached = tokens.shape[1]
        rows, tokens, scores = extend(tokens, scores, logits[:, -1], end, beams)
        if tokens[0, -1] == end:  # Scores only fall, so no other text can overtake this one.
            break
        stream.reorder(rows)
    return prompt + until_end(tokens[0, len(prompt) :].tolist(), end)


def feed(tokens: Tokens, cached: int) -> dict[str, Tokens]:
    """The inputs for the tokens that the cache does not hold yet."""
    return {
        "input_ids": tokens[:, cached:],
        "attention_mask": np.ones_like(tokens),
        "position_ids": np.tile(np.arange(cached, tokens.shape[1]), (len(tokens), 1)),
    }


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
    from transformers import AutoTokenizer

    parser = argparse.ArgumentParser(description="Continue a text.")
    parser.add_argument("model_folder", type=Path)
    parser.add_argument("prompt")
    parser.add_argument("--beams", type=int, default=1, help="how many texts to keep; 1 is greedy")
    parser.add_argument("--tokens", type=int, default=20, help="the most tokens to add")
    arguments = parser.parse_args()

    session = ort.Session(arguments.model_folder / "model.onnx")
    tokenizer = AutoTokenizer.from_pretrained(arguments.model_folder)
    prompt = tokenizer.encode(arguments.prompt) or [tokenizer.bos_token_id]
    job = session, prompt, arguments.tokens, tokenizer.eos_token_id
    tokens = beam_search(*job, arguments.beams) if arguments.beams > 1 else greedy(*job)
    print(tokenizer.decode(tokens, skip_special_tokens=True))


if __name__ == "__main__":
    main()
