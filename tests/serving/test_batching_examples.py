import json
import re
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from http.client import HTTPConnection

import numpy as np
import pytest

import ort_cffi as ort

import models
from support import FOREVER, ROOT, need, run_process, wait_until


def test_embedding_a_file(minilm, official, tmp_path):
    need("tokenizers")
    from tokenizers import Tokenizer

    lines = ["", *(f"Line {n} is about {'very ' * (n % 3)}small cats." for n in range(80))]
    (tmp_path / "lines.txt").write_text("\n".join(lines), encoding="utf-8")
    folder = minilm.parents[1]
    program = [sys.executable, ROOT / "examples/embed_file.py", folder, "lines.txt", "vectors.npy"]
    assert run_process(program, cwd=tmp_path).stdout.startswith("Embedded 81 lines")

    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    tokenizer.padding = None
    tokenizer = tokenizer.compile()
    session = official.InferenceSession(minilm)
    for line, vector in zip(lines, np.load(tmp_path / "vectors.npy"), strict=True):
        ids = np.array([tokenizer.encode(line).ids])
        feed = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": 0 * ids}
        mean = session.run(None, feed)[0].mean(axis=(0, 1))
        np.testing.assert_allclose(vector, mean / np.linalg.norm(mean), atol=1e-5)


def embedding_model(vector):
    """Embeds the word "quick" as `vector`, and never finishes with any other."""
    return models.build(
        """(int64[N,L] input_ids) => (float[N,L,2] states) <float zero = {0}, bool yes = {1}> {
            costs = Gather(steps, input_ids)
            most = ReduceMax<keepdims=0>(costs)
            nought = Loop(most, yes, zero) <body = body (int64 i, bool go, float sum)
                => (bool again, float next) { again = Identity(go)  next = Add(sum, sum) }>
            found = Gather(table, input_ids)
            states = Add(found, nought)
        }""",
        steps=np.array([1, FOREVER]),
        table=np.float32([vector, vector]),
    )


@pytest.fixture
def service(tmp_path):
    """Gives a function that calls the service, which runs on a port of the system's choosing."""
    need("fastapi", "tokenizers", "uvicorn")
    words = {"type": "WordLevel", "vocab": {"quick": 0, "endless": 1}, "unk_token": "endless"}
    (tmp_path / "tokenizer.json").write_text(json.dumps({"version": "1.0", "model": words}))
    (tmp_path / "onnx").mkdir()
    (tmp_path / "onnx/model.onnx").write_bytes(embedding_model([1, 0]))

    def call(path, **body):
        with closing(HTTPConnection("127.0.0.1", port, timeout=120)) as connection:
            method = "GET" if path == "/stats" else "POST"
            connection.request(method, path, json.dumps(body), {"Content-Type": "application/json"})
            response = connection.getresponse()
            return response.status, json.load(response)

    program = [sys.executable, ROOT / "examples/embedding_service.py", tmp_path]
    options = ["--port=0", "--max-pending=4"]
    with subprocess.Popen([*program, *options], stderr=subprocess.PIPE, text=True) as server:
        try:
            found = (re.search(r"http://127\.0\.0\.1:(\d+)", line) for line in server.stderr)
            port = int(next(filter(None, found))[1])
            yield call
        finally:
            server.kill()


def test_the_service_keeps_deadlines_and_sheds_load(service):
    assert service("/embed", text="quick") == (200, [1, 0])
    assert service("/embed", text="endless", timeout=0.05)[0] == 504
    assert service("/embed", text="quick", timeout=-1)[0] == 422
    assert service("/embed", text="quick") == (200, [1, 0])

    with ThreadPoolExecutor(ort.usable_cores() + 4) as pool:
        for count in range(1, ort.usable_cores() + 1):
            pool.submit(service, "/embed", text="endless", timeout=3)
            wait_until(lambda count=count: service("/stats")[1]["running"] == count)
        waiting = [pool.submit(service, "/embed", text="quick", timeout=60) for _ in range(4)]
        wait_until(lambda: service("/stats")[1]["pending"] == 4)
        assert service("/embed", text="quick")[0] == 503
    assert [each.result() for each in waiting] == [(200, [1, 0])] * 4
    stats = service("/stats")[1]
    assert (stats["rejected"], stats["timed_out"]) == (1, 1 + ort.usable_cores())


def test_the_service_swaps_its_model_under_load(service, tmp_path):
    answers, finished = [], threading.Event()

    def client():
        while not finished.is_set():
            answers.append(service("/embed", text="quick", timeout=60))

    with ThreadPoolExecutor(4) as pool:
        clients = [pool.submit(client) for _ in range(4)]
        try:
            wait_until(lambda: len(answers) > 10)
            (tmp_path / "onnx/model.onnx").write_bytes(b"not a model")
            assert service("/reload")[0] == 500
            (tmp_path / "onnx/model.onnx").write_bytes(embedding_model([0, 1]))
            status, old = service("/reload")
            assert status == 200 and old["requests"] > 10 and old["failed"] == 0
            wait_until(lambda: answers.count((200, [0, 1])) > 10)
        finally:
            finished.set()
    assert not any(each.exception() for each in clients)
    assert {(status, *vector) for status, vector in answers} == {(200, 1, 0), (200, 0, 1)}
