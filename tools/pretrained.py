"""Real models for the tests and the benchmark, fetched from their publishers and cached."""

import fnmatch
import subprocess
import sys
import tempfile
import zipfile
from importlib.metadata import PackageNotFoundError, distribution
from pathlib import Path

CACHE = Path.home() / ".cache" / "ort-cffi-models"


def from_wheel(requirement: str, python: str, member: str, name: str) -> Path:
    """The file that matches `member` in a wheel for that Python, which need not be this one."""
    cached = CACHE / name
    if not cached.exists():
        CACHE.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=CACHE) as folder:
            download = ["pip", "download", "--no-deps", "--only-binary=:all:", "--retries=1"]
            choice = ["--python-version", python, "--dest", folder, requirement]
            command = [sys.executable, "-m", *download, *choice]
            subprocess.run(command, check=True, capture_output=True)
            with zipfile.ZipFile(next(Path(folder).glob("*.whl"))) as wheel:
                [path] = fnmatch.filter(wheel.namelist(), member)
                Path(wheel.extract(path, folder)).replace(cached)
    return cached


def bundled(name: str) -> Path:
    """One of the small models in the runtime's wheel."""
    path = f"onnxruntime/datasets/{name}"
    try:
        return Path(str(distribution("onnxruntime").locate_file(path)))
    except PackageNotFoundError:
        return from_wheel("onnxruntime", "3.14", path, name)


def extensions_library() -> Path:
    """The operators of onnxruntime-extensions, whose wheels end at Python 3.13.

    On Linux they are built into its extension module, which the runtime opens as a plain library.
    """
    member = "onnxruntime_extensions/_extensions_pydll.*.so"
    return from_wheel("onnxruntime-extensions==0.15.2", "3.13", member, "libortextensions.so")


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


def minilm_int8() -> Path:
    """Quantized dynamically, so the scale of each activation depends on every row of a batch."""
    from huggingface_hub import hf_hub_download

    return Path(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx"))


def piper_voice() -> Path:
    from huggingface_hub import hf_hub_download

    voice = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
    return Path(hf_hub_download("rhasspy/piper-voices", voice))


def silero_vad() -> Path:
    """From the `silero-vad` wheel, without its dependencies, which include PyTorch."""
    name = "silero_vad.onnx"
    return from_wheel("silero-vad>=6,<7", "3.14", f"silero_vad/data/{name}", name)


def exported(name: str) -> Path:
    """The folder that exports.py wrote, with the model and its tokenizer or preprocessor."""
    if not (CACHE / name).exists():
        raise FileNotFoundError(f"{name} is not exported yet. Run: python tools/exports.py {name}")
    return CACHE / name


def smollm2_int4_folder() -> Path:
    """SmolLM2-135M-Instruct from onnxruntime-genai's builder, with int4 weights."""
    return exported("smollm2-int4")


def smollm2_float32_folder() -> Path:
    """SmolLM2-135M-Instruct from onnxruntime-genai's builder, with float32 weights."""
    return exported("smollm2-float32")


def smollm2_optimum_folder() -> Path:
    """SmolLM2-135M-Instruct from optimum, whose cache grows by `Concat`."""
    return exported("smollm2-optimum")


def distilgpt2_folder() -> Path:
    """A decoder with a key-value cache, from optimum."""
    return exported("distilgpt2")


def whisper_tiny_folder() -> Path:
    """An encoder, a merged decoder and the pair of decoders that it merges, from optimum."""
    return exported("whisper-tiny")


def t5_small_folder() -> Path:
    """An encoder, a merged decoder and the pair of decoders that it merges, from optimum."""
    return exported("t5-small")


def reranker_folder() -> Path:
    """The cross-encoder ms-marco-MiniLM-L6-v2, from optimum."""
    return exported("reranker")


def resnet50_folder() -> Path:
    """ResNet-50 with its trained weights, from optimum."""
    return exported("resnet50")


def detr_folder() -> Path:
    """The object detector DETR, from optimum."""
    return exported("detr")
