"""Uses the packages that are built on PyTorch, and prints what each gives, as JSON.

They are slow to import, so they share one program. Its arguments are two model folders.
"""

import json
import sys

import onnxruntime
import torch
from optimum.onnxruntime import ORTModelForCausalLM
from sentence_transformers import SentenceTransformer
from transformers import AutoTokenizer

decoder_folder, encoder_folder = sys.argv[1:]


def optimum(use_io_binding):
    prompt = AutoTokenizer.from_pretrained(decoder_folder)("Hello, my name", return_tensors="pt")
    model = ORTModelForCausalLM.from_pretrained(decoder_folder, use_io_binding=use_io_binding)
    return model.generate(**prompt, max_new_tokens=8, num_beams=2)[0].tolist()


def sentence_transformers():
    model = SentenceTransformer(encoder_folder, backend="onnx")
    return model.encode(["A cat sat.", "Ships sail across the wide sea."]).tolist()


class Halve(torch.nn.Module):
    def forward(self, x):
        return (x.float() / 2).bfloat16()


def onnx_program():
    x = torch.tensor([1, -3, 2.0**100], dtype=torch.bfloat16)
    (y,) = torch.onnx.export(Halve().eval(), (x,), dynamo=True, verbose=False)(x)
    return [str(y.dtype), y.tolist()]


results = {
    "package": onnxruntime.__name__,
    "optimum": optimum(use_io_binding=False),
    "optimum with a binding": optimum(use_io_binding=True),
    "sentence-transformers": sentence_transformers(),
    "ONNXProgram": onnx_program(),
}
print(json.dumps(results))
