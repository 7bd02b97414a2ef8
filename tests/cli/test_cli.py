import json
import os
import subprocess
import sys
import threading

import onnx
import pytest

import models
import pretrained
from support import ROOT, linux_only, run_printed, run_process

TOOL = [sys.executable, str(ROOT / "tools/inspect_model.py")]
NASTY = "a\x1b[2J\n'\"\\\u202e"


def inspect(*arguments, **options):
    return run_process([*TOOL, *map(str, arguments)], **options)


@pytest.fixture
def model(tmp_path):
    proto = models.proto("""(float[batch,3] x, string[?] s, seq(int64[2]) q, bfloat16 b, optional(float) o, double[] u)
        => (float[batch,3] y, int64 n) { y = Relu(x)  n = SequenceLength(q) }""")
    proto.graph.input[1].name = NASTY
    proto.graph.input[1].type.tensor_type.shape.dim[0].dim_param = NASTY
    onnx.helper.set_model_props(proto, {NASTY: "v" * 500, "宽": "wide"})
    (path := tmp_path / "it's.onnx").write_bytes(proto.SerializeToString())
    return path


def test_tables_are_aligned_shortened_and_escaped(model):
    text = inspect(model).stdout
    lines = text.splitlines()
    rows = lines[lines.index("Inputs") + 1 :]
    assert rows[0].split() == ["x", "float32", "[batch,", "3]"]
    assert rows[0].index("float32") == rows[1].index("string") == rows[2].index("sequence")
    assert all(line.isprintable() for line in lines) and "a\\x1b[2J\\n" in text
    assert "v" * 100 not in text and "(500 characters)" in text
    assert "\\u5bbd" in inspect(model, env={"PYTHONIOENCODING": "ascii"}).stdout


def test_the_printed_call_runs(model):
    for path in model, pretrained.bundled("logreg_iris.onnx"):
        program = inspect(path).stdout.partition("# To run it:\n")[2]
        assert run_printed(program + "print(len(outputs))").stdout == "2\n"


def test_json(model):
    report = json.loads(inspect("--json", model).stdout)
    assert report["inputs"][0] == {
        "name": "x",
        "type": "tensor(float32, [batch, 3])",
        "dtype": "float32",
        "shape": [None, 3],
        "dim_names": ["batch", None],
    }
    assert [(value["dtype"], value["shape"]) for value in report["inputs"][1:]] == [
        ("string", [None]), (None, None), ("bfloat16", []), ("float32", []), ("float64", None),
    ]  # fmt: skip
    assert report["metadata"]["custom"][NASTY] == "v" * 500 and report["outputs"][1]["name"] == "n"
    assert (
        list(map(json.loads, inspect("--json", model, model).stdout.splitlines())) == [report] * 2
    )


def test_devices():
    assert "CPUExecutionProvider" in inspect("--devices").stdout
    assert json.loads(inspect("--devices", "--json").stdout)["devices"][0]["type"] == "cpu"


def test_bad_file_gives_one_line_and_the_others_go_on(model, tmp_path):
    name = "bad.onnx" if sys.platform == "win32" else "bad\n.onnx"  # Windows refuses such a name.
    (bad := tmp_path / name).write_text("<html>")
    done = inspect(bad, model, check=False)
    assert done.returncode == 1 and "Inputs" in done.stdout
    assert len(done.stderr.splitlines()) == 1 and "HTML" in done.stderr


def test_run(model):
    trial = json.loads(
        inspect(
            model, "--run", "--json", "--dim", "batch=8", "--runs", 7, "--provider", "cpu"
        ).stdout
    )["run"]
    assert trial["outputs"]["y"] == {"type": "float32", "shape": [8, 3]} and trial["runs"] == 7
    assert trial["placement"] == {"CPUExecutionProvider": {"Relu": 1, "SequenceLength": 1}}
    assert list(trial["latency_ms"].values()) == sorted(trial["latency_ms"].values())
    done = inspect(
        model, "--run", "--shape", "x=2,3", "--value", "x=-0.5", env={"PYTHONIOENCODING": "utf-8"}
    )
    assert (
        all(part in done.stdout for part in ("[2, 3]", "p99", "2 nodes", "█")) and done.stderr == ""
    )


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--dim", "bach=2"], "Did you mean 'batch'"),
        (["--dim", "batch=-1"], "from 0 up"),
        (["--provider", "cudda"], "Did you mean 'cuda'"),
        (["--shape", "x=2"], "made up"),
        (["--value", "x=many"], "cannot be filled"),
    ],
)
def test_bad_run(model, arguments, words):
    done = inspect(model, "--run", *arguments, check=False)
    assert done.returncode and words in done.stderr and "Traceback" not in done.stderr


@linux_only
def test_running_a_model_from_a_pipe(model, tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    threading.Thread(target=pipe.write_bytes, args=[model.read_bytes()], daemon=True).start()
    assert json.loads(inspect(pipe, "--run", "--runs", 3, "--json").stdout)["run"]["runs"] == 3


@linux_only
@pytest.mark.parametrize(("flag", "words"), [("--run", b"Warming up ["), ("--trace", b"Tracing: ")])
def test_progress_shows_on_a_terminal(tmp_path, flag, words):
    (tmp_path / "m.onnx").write_bytes(models.counting_loop())
    import termios

    terminal, its_end = os.openpty()
    termios.tcsetwinsize(its_end, (24, 80))
    with subprocess.Popen(
        [*TOOL, tmp_path / "m.onnx", flag, "--value", f"steps={10**12}"],
        stderr=its_end,
        stdout=subprocess.DEVNULL,
    ) as process:
        os.close(its_end)
        watchdog = threading.Timer(180, process.kill)
        watchdog.start()
        shown = b""
        while words not in shown:
            shown += os.read(terminal, 100)
        process.send_signal(2)
        assert process.wait() == 130
        watchdog.cancel()
    os.close(terminal)
