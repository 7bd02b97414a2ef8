import sys

from fastembed import TextEmbedding
from fastembed.common.model_description import ModelSource, PoolingType

name = "Xenova/all-MiniLM-L6-v2"
TextEmbedding.add_custom_model(
    name, PoolingType.MEAN, normalization=True, sources=ModelSource(hf=name), dim=384
)
model = TextEmbedding(name, specific_model_path=sys.argv[1], local_files_only=True)
for vector in model.embed(
    ["A cat sat.", "Rain is likely on Tuesday afternoon."] * 12, batch_size=2
):
    print(len(vector), vector.tolist())
