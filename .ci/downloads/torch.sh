# optimum's exporter and onnxruntime-genai's model builder both fail on Python 3.14.
conda_env exporters python=3.13

# uv keeps one copy of PyTorch's large libraries for this environment and for the exporters'.
# Our own wheel is left to the step, because other steps may be building it now.
new_venv torch "$python314" torch uv

# Exporting takes some minutes of computing, so it yields to the steps that run meanwhile.
nice -n 19 "$work/torch/bin/python" tools/exports.py --python "$work/exporters/bin/python"
