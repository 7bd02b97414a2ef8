conda_env header --no-deps onnxruntime-cpp=1.24.2
