"""Chat in the terminal: python examples/chat.py MODEL_FOLDER [--temperature 0.2] [--stop WORD]

The folder holds HuggingFaceTB/SmolLM2-135M-Instruct. This exports it, and prints the folder:

    python tools/exports.py smollm2-int4

That needs `uv`, and the chat needs `tokenizers`.
"""

import argparse
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from unicodedata import category

import numpy as np
from numpy.typing import NDArray
from tokenizers import Tokenizer

import ort_cffi as ort

SYSTEM = "You are a helpful AI assistant named SmolLM, trained by Hugging Face"


class Template:
    """The model's chat template, which puts each turn between two special tokens."""

    def __init__(self, folder: Path) -> None:
        self.tokenizer = Tokenizer.from_file(folder / "tokenizer.json").compile()
        start, end = map(self.tokenizer.token_to_id, ("<|im_start|>", "<|im_end|>"))
        if start is None or end is None:
            sys.exit(f"The model in {folder} does not use SmolLM2's chat template.")
        self.start, self.end = start, end

    def turn(self, role: str, text: str) -> list[int]:
        return [self.start, *self.encode(f"{role}\n{text}"), self.end, *self.encode("\n")]

    def invitation(self) -> list[int]:
        """The start of a turn, for the model to finish."""
        return [self.start, *self.encode("assistant\n")]

    def encode(self, text: str) -> list[int]:
        # A user who types the name of a special token gets plain text.
        return list(self.tokenizer.encode(text, encode_special_tokens=True).ids)


@dataclass
class Settings:
    temperature: float = 0.2  # At 0, the likeliest token wins. At 0.7, this model often babbles.
    max_tokens: int = 256
    stop: Sequence[str] = ()
    seed: int | None = None


class Reply:
    """Turns logits into text. Feed `unread` to the model and `add` the logits, until it is empty."""

    def __init__(self, template: Template, prompt: list[int], settings: Settings) -> None:
        self.template, self.settings = template, settings
        self.unread = prompt + template.invitation()
        self.random = np.random.default_rng(settings.seed)
        self.decoder = template.tokenizer.decode_stream(skip_special_tokens=True)
        self.text, self.tokens, self.shown = "", 0, 0

    def add(self, logits: NDArray[np.float32]) -> str:
        """Choose the next token, and give the text that is now certain."""
        token = self.sample(logits[0, -1])
        self.text += self.decoder.step(token) or ""  # A character may take several tokens.
        self.tokens += 1
        stops = [self.text.index(word) for word in self.settings.stop if word in self.text]
        if stops or token == self.template.end or self.tokens >= self.settings.max_tokens:
            self.unread, self.text = [], self.text[: min(stops, default=None)]
            return self.text[self.shown :]
        self.unread = [token]
        # The last characters wait, since they may be the start of a stop word.
        waiting = max(map(len, self.settings.stop), default=1) - 1
        start, self.shown = self.shown, max(0, len(self.text) - waiting)
        return self.text[start : self.shown]

    def sample(self, logits: NDArray[np.float32], top: int = 40) -> int:
        """The greatest of the logits plus Gumbel noise is a draw from their softmax."""
        likeliest = np.sort(np.argpartition(logits, -top)[-top:])
        noise = self.settings.temperature * self.random.gumbel(size=top)
        return int(likeliest[np.argmax(logits[likeliest] + noise)])


class Chat:
    """A conversation. Its stream remembers the earlier turns, so they are not run again."""

    def __init__(self, session: ort.Session, template: Template, settings: Settings) -> None:
        self.stream, self.template, self.settings = session.stream(), template, settings
        self.unread = template.turn("system", SYSTEM)

    def ask(self, question: str) -> Iterator[str]:
        prompt = self.unread + self.template.turn("user", question)
        before_reply = self.stream.length + len(prompt)
        reply = Reply(self.template, prompt, self.settings)
        while reply.unread:
            (logits,) = self.stream.run({"input_ids": [reply.unread]})
            yield reply.add(logits)
        # The cache may hold part of a stop word. The next prompt has the reply as it was shown.
        self.stream.rewind(self.stream.length - before_reply)
        self.unread = self.template.turn("assistant", reply.text)


def printable(text: str) -> str:
    """A model can write anything, including the codes that control a terminal."""
    return "".join(each for each in text if category(each) != "Cc" or each in "\n\t")


def main() -> None:
    parser = argparse.ArgumentParser(description="Chat in the terminal.")
    parser.add_argument("model_folder", type=Path)
    parser.add_argument("--temperature", type=float, default=Settings.temperature)
    parser.add_argument("--max-tokens", type=int, default=Settings.max_tokens)
    parser.add_argument("--stop", action="append", default=[], help="text that ends a reply")
    parser.add_argument("--seed", type=int)
    arguments = vars(parser.parse_args())

    folder = arguments.pop("model_folder")
    session = ort.Session(folder / "model.onnx", last_position=True)
    chat = Chat(session, Template(folder), Settings(**arguments))
    print("Type a message, or Ctrl-D to leave.", file=sys.stderr)
    for line in sys.stdin:
        for text in chat.ask(line.strip()):
            print(printable(text), end="", flush=True)
        print("\n")


if __name__ == "__main__":
    main()
