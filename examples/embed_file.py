"""Embed each line of a text file: python examples/embed_file.py MODEL_FOLDER TEXT OUTPUT.npy

The folder holds tokenizer.json and onnx/model.onnx. This fetches MiniLM's, and prints the folder:

    hf download Xenova/all-MiniLM-L6-v2 tokenizer.json onnx/model.onnx --quiet

That needs `huggingface_hub`, and embedding needs `tokenizers`. Only a line's first 256 tokens count.
"""

import argparse
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from tokenizers import Tokenizer, Truncation

import ort_cffi as ort


class Embedder:
    """A tokenizer, and a batcher for its model."""

    def __init__(self, folder: Path, max_pending: int = 1024) -> None:
        tokenizer = Tokenizer.from_file(folder / "tokenizer.json")
        tokenizer.padding = None  # The batcher pads, and far less.
        tokenizer.truncation = Truncation(max_length=256)
        self.tokenizer = tokenizer.compile()
        # With one thread to a run, the batcher runs a batch on each core.
        session = ort.Session(folder / "onnx" / "model.onnx", threads=1)
        self.batcher = ort.Batcher(session, pad=0, max_pending=max_pending)

    def feed(self, text: str) -> dict[str, list[list[int]]]:
        tokens = self.tokenizer.encode(text)
        known = {
            "input_ids": tokens.ids,
            "attention_mask": tokens.attention_mask,
            "token_type_ids": tokens.type_ids,
        }
        return {info.name: [known[info.name]] for info in self.batcher.session.inputs}


def embedding(outputs: ort.Outputs) -> NDArray[np.float32]:
    """The mean of the tokens' states, at length 1. The batcher has trimmed the padding off."""
    mean = outputs[0][0].mean(axis=0)
    return np.asarray(mean / np.linalg.norm(mean), np.float32)


def main() -> None:
    parser = argparse.ArgumentParser(description="Embed each line of a text file.")
    for name in "model_folder", "text", "output":
        parser.add_argument(name, type=Path)
    arguments = parser.parse_args()

    embedder = Embedder(arguments.model_folder)
    with arguments.text.open(encoding="utf-8") as lines, embedder.batcher as batcher:
        results = batcher.map(map(embedder.feed, lines), progress=True)
        vectors = np.array([embedding(outputs) for outputs in results], np.float32)
    np.save(arguments.output, vectors)
    print(f"Embedded {len(vectors)} lines in {batcher.stats.runs} runs.")


if __name__ == "__main__":
    main()
