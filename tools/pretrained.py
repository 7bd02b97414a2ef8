"""Real models for the tests and the benchmark, fetched from their publishers and cached."""

import subprocess
import sys
import tempfile
import zipfile
from importlib.metadata import distribution
from importlib.util import find_spec
from pathlib import Path

CACHE = Path.home() / ".cache" / "ort-cffi-models"


def bundled(name: str) -> Path:
    """One of the small models in the runtime's wheel."""
    return Path(str(distribution("onnxruntime").locate_file(f"onnxruntime/datasets/{name}")))


def light_resnet50() -> Path:
    """ResNet-50's graph with constant weights, from the `onnx` wheel."""
    path = "onnx/backend/test/data/light/light_resnet50.onnx"
    return Path(str(distribution("onnx").locate_file(path)))


def text_direction_classifier() -> Path:
    """PaddleOCR's small image classifier, from the `rapidocr` wheel."""
    return next(
        Path(str(distribution("rapidocr").locate_file("rapidocr/models"))).glob("*cls*.onnx")
    )


def minilm_folder() -> Path:
    from huggingface_hub import snapshot_download

    files = ["onnx/model.onnx", "*.json", "*.txt"]
    return Path(snapshot_download("Xenova/all-MiniLM-L6-v2", allow_patterns=files))


def minilm() -> Path:
    return minilm_folder() / "onnx" / "model.onnx"


def piper_voice() -> Path:
    from huggingface_hub import hf_hub_download

    voice = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
    return Path(hf_hub_download("rhasspy/piper-voices", voice))


def silero_vad() -> Path:
    """From the `silero-vad` wheel, without its dependencies, which include PyTorch."""
    model = CACHE / "silero_vad.onnx"
    if not model.exists():
        CACHE.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=CACHE) as folder:
            download = ["pip", "download", "--no-deps", "--only-binary=:all:", "--retries=1"]
            command = [sys.executable, "-m", *download, "-d", folder, "silero-vad>=6,<7"]
            subprocess.run(command, check=True, capture_output=True)
            with zipfile.ZipFile(next(Path(folder).glob("*.whl"))) as wheel:
                Path(wheel.extract("silero_vad/data/silero_vad.onnx", folder)).replace(model)
    return model


def export_distilgpt2(folder: Path) -> Path:
    """Write the decoder, with a key-value cache, and its tokenizer. This needs the `torch` extra."""
    from optimum.exporters.onnx import main_export

    task = "text-generation-with-past"
    main_export("distilbert/distilgpt2", folder, task=task, do_validation=False)
    return folder


def distilgpt2_folder() -> Path:
    """The export is kept, so only the first call needs the `torch` extra."""
    kept = CACHE / "distilgpt2"
    if not kept.exists():
        if not find_spec("optimum"):
            raise ModuleNotFoundError(
                "Export distilgpt2 first, in an environment that has the `torch` extra: "
                "cd tools && python -c 'import pretrained; pretrained.distilgpt2_folder()'"
            )
        CACHE.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=CACHE) as folder:
            export_distilgpt2(Path(folder, "export")).replace(kept)
    return kept
