"""Export real models for the tests and the benchmark: python tools/exports.py [NAME ...]

Without names, it writes every export that the cache lacks. pretrained.py finds them there.

optimum's exporter and onnxruntime-genai's model builder both fail on Python 3.14, and they need
different major versions of transformers. So uv runs each in an environment of its own, on 3.13.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

from pretrained import CACHE


class Export(NamedTuple):
    packages: str  # What the exporter needs, with commas between.
    command: list[str]  # The folder to write comes after it.


def optimum(model: str, task: str) -> Export:
    command = ["optimum-cli", "export", "onnx", "--model", model, "--task", task]
    # accelerate finds tied weights, which are then stored once. timm has DETR's backbone.
    return Export("accelerate,onnxruntime,optimum-onnx,timm", command)


def genai(model: str, precision: str) -> Export:
    command = [
        *("python", "-m", "onnxruntime_genai.models.builder", "--model_name", model),
        *("--precision", precision, "--execution_provider", "cpu"),
        *("--extra_options", "hf_token=false", "--output"),
    ]
    return Export("onnx-ir,onnxruntime-genai,torch,transformers", command)


SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
EXPORTS = {
    "smollm2-int4": genai(SMOLLM2, "int4"),
    "smollm2-float32": genai(SMOLLM2, "fp32"),
    "smollm2-optimum": optimum(SMOLLM2, "text-generation-with-past"),
    "distilgpt2": optimum("distilbert/distilgpt2", "text-generation-with-past"),
    "whisper-tiny": optimum("openai/whisper-tiny", "automatic-speech-recognition-with-past"),
    "t5-small": optimum("google-t5/t5-small", "text2text-generation-with-past"),
    "reranker": optimum("cross-encoder/ms-marco-MiniLM-L6-v2", "text-classification"),
    "resnet50": optimum("microsoft/resnet-50", "image-classification"),
    "detr": optimum("facebook/detr-resnet-50", "object-detection"),
}


def write(name: str, python: str) -> None:
    """The folder enters the cache only when it is whole, so an interrupted export is done again."""
    packages, command = EXPORTS[name]
    uv = [sys.executable, "-m", "uv", "run", "--no-project", "--isolated", "--python", python]
    no_telemetry = {"ORT_DISABLE_TELEMETRY": "1", "HF_HUB_DISABLE_TELEMETRY": "1"}
    CACHE.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=CACHE) as scratch:
        # The builder leaves its downloads in the working folder.
        done = subprocess.run(
            [*uv, "--with", packages, *command, name],
            cwd=scratch,
            env=os.environ | no_telemetry,
            capture_output=True,
            text=True,
        )
        if done.returncode:
            sys.exit(f"{done.stdout}{done.stderr}Could not export {name}.")
        Path(scratch, name).rename(CACHE / name)


def main() -> None:
    parser = argparse.ArgumentParser(description="Export real models into the cache.")
    parser.add_argument("names", nargs="*", choices=EXPORTS, metavar="NAME", help="%(choices)s")
    parser.add_argument(
        "--python", default="3.13", help="the exporters' Python, as a version or a whole path"
    )
    arguments = parser.parse_args()
    for name in arguments.names or EXPORTS:
        if not (CACHE / name).exists():
            print(f"Exporting {name}...", file=sys.stderr)
            write(name, arguments.python)
        print(CACHE / name, flush=True)


if __name__ == "__main__":
    main()
