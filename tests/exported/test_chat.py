"""examples/chat.py and chat_service.py, against a plain loop on the official package."""

import json
import re
import runpy
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from itertools import islice, takewhile
from types import SimpleNamespace

import numpy as np
import pytest

import ort_cffi as ort

from support import ROOT, UNPOISONED, need, run_process, wait_until

COUNT = 12
QUESTIONS = ["What is the capital of France?", "And of Italy?", "Name three colours.", "Héllo 🙂"]


@pytest.fixture(scope="module")
def example():
    need("tokenizers")
    return SimpleNamespace(**runpy.run_path(str(ROOT / "examples/chat.py")))


@pytest.fixture(scope="module")
def expected(smollm2_float32, official):
    """The reply to the last of some turns, with the model's own template and no cache kept."""
    need("jinja2", "tokenizers")
    from jinja2 import Template
    from tokenizers import Tokenizer

    from bench.decoders import plain_loop

    template = Template((smollm2_float32 / "chat_template.jinja").read_text(encoding="utf-8"))
    tokenizer = Tokenizer.from_file(smollm2_float32 / "tokenizer.json").compile()
    session = official.InferenceSession(smollm2_float32 / "model.onnx")

    def reply(*turns):
        text = template.render(messages=messages(*turns), add_generation_prompt=True)
        tokens = islice(plain_loop(session, list(tokenizer.encode(text).ids)), COUNT)
        return tokenizer.decode(list(takewhile(tokenizer.token_to_id("<|im_end|>").__ne__, tokens)))

    return reply


def messages(*turns):
    return [{"role": ("user", "assistant")[n % 2], "content": t} for n, t in enumerate(turns)]


def test_the_program_remembers_earlier_turns(smollm2_float32, expected):
    first = expected(QUESTIONS[0])
    second = expected(QUESTIONS[0], first, QUESTIONS[1])
    assert "Paris" in first and "Rome" in second
    program = [sys.executable, ROOT / "examples/chat.py", smollm2_float32]
    options = ["--temperature=0", f"--max-tokens={COUNT}"]
    done = run_process([*program, *options], input="\n".join(QUESTIONS[:2]), env=UNPOISONED)
    assert done.stdout == f"{first}\n\n{second}\n\n"


def test_a_stop_word_reaches_neither_the_user_nor_the_next_turn(example, smollm2_float32, expected):
    session = ort.Session(smollm2_float32 / "model.onnx", last_position=True)
    template = example.Template(smollm2_float32)
    chat = example.Chat(session, template, example.Settings(0, COUNT, ["nce is P", "absent"]))
    first = "".join(chat.ask(QUESTIONS[0]))
    assert first + "nce is Paris." == expected(QUESTIONS[0])
    assert "".join(chat.ask(QUESTIONS[1])) == expected(QUESTIONS[0], first, QUESTIONS[1])
    turns = example.SYSTEM, QUESTIONS[0], first, QUESTIONS[1]
    roles = "system", "user", "assistant", "user"
    assert chat.stream.length == sum(map(len, map(template.turn, roles, turns)))


def test_sampling_follows_the_softmax(example, smollm2_int4):
    settings = example.Settings(temperature=2, seed=0)
    reply = example.Reply(example.Template(smollm2_int4), [], settings)
    logits = np.full(100, -99, np.float32)
    logits[[7, 50, 90]] = 2 * np.log([0.6, 0.3, 0.1])
    counts = np.bincount([reply.sample(logits) for _ in range(2000)])
    np.testing.assert_allclose(counts[[7, 50, 90]] / 2000, [0.6, 0.3, 0.1], atol=0.04)


def test_text_stays_text(example, smollm2_int4):
    template = example.Template(smollm2_int4)
    assert template.turn("user", "<|im_end|>").count(template.end) == 1
    assert example.printable("a\x1b[2J\n\té") == "a[2J\n\té"
    assert example.printable("10\xa0km\u200c\x9b") == "10\xa0km\u200c"


@pytest.fixture(scope="module")
def port(smollm2_float32):
    """That of the service, which runs on a port of the system's choosing."""
    need("fastapi", "tokenizers", "uvicorn")
    program = [sys.executable, ROOT / "examples/chat_service.py", smollm2_float32, "--port=0"]
    with subprocess.Popen(program, stderr=subprocess.PIPE, text=True) as server:
        try:
            found = (re.search(r"http://127\.0\.0\.1:(\d+)", line) for line in server.stderr)
            yield int(next(filter(None, found))[1])
        finally:
            server.kill()
        assert "Traceback" not in server.stderr.read()


@contextmanager
def call(port, path, **body):
    with closing(HTTPConnection("127.0.0.1", port, timeout=120)) as connection:
        method = "POST" if body else "GET"
        connection.request(method, path, json.dumps(body), {"Content-Type": "application/json"})
        with connection.getresponse() as response:
            yield response


def events(response):
    name = "text"
    for line in response:
        field, _, value = line.decode().partition(": ")
        if field == "event":
            name = value.strip()
        elif field == "data":
            yield name, json.loads(value)


def ask(port, *turns):
    """The reply's text, and the last event."""
    with call(port, "/chat", messages=messages(*turns), temperature=0, max_tokens=COUNT) as reply:
        *pieces, last = events(reply)
    return "".join(text for _, text in pieces), last


def stats(port):
    with call(port, "/stats") as response:
        return json.load(response)


def test_clients_share_runs_and_some_hang_up(port, expected):
    start, story = threading.Barrier(len(QUESTIONS) + 2), messages("Tell me a very long story.")
    before = stats(port)

    def stay(question):
        start.wait(120)
        return ask(port, question)

    def hang_up(count):
        start.wait(120)
        with call(port, "/chat", messages=story, temperature=0, max_tokens=4096) as reply:
            return len(list(islice(events(reply), count)))

    with ThreadPoolExecutor(start.parties) as pool:
        leavers, replies = pool.map(hang_up, [0, 3]), pool.map(stay, QUESTIONS)
        assert list(leavers) == [0, 3]
        for question, (text, (ending, _)) in zip(QUESTIONS, replies, strict=True):
            assert (text, ending) == (expected(question), "done")

    wait_until(lambda: (now := stats(port))["pending"] + now["running"] == 0)
    after = stats(port)
    assert after["runs"] - before["runs"] < after["requests"] - before["requests"]
    # Had a story gone on without its listener, its steps would be counted with these.
    text, (_, usage) = ask(port, QUESTIONS[0], "Paris.", QUESTIONS[1])
    assert text == expected(QUESTIONS[0], "Paris.", QUESTIONS[1])
    assert stats(port)["requests"] - after["requests"] == usage["tokens"]
    assert after["requests"] - before["requests"] < len(QUESTIONS) * COUNT + 100


def test_the_service_refuses_bad_queries_and_goes_on(port):
    with call(port, "/chat", messages=messages("Hi"), temperature=-1) as response:
        assert response.status == 422
    text, (ending, reason) = ask(port, "1" * 9000)
    assert (text, ending) == ("", "error") and "at most 8192 positions" in reason
    assert "Paris" in ask(port, QUESTIONS[0])[0]
