# Tests, linters, and the peers of the benchmark.
channels: [conda-forge, nodefaults]
dependencies:
  - python=3.12
  - gtest
  - pytest
  - pytest-xdist
  - hypothesis
  - numpy>=2.1
  - scipy
  - mpmath
  - ml_dtypes
  - safetensors
  # The digits of the example that trains a classifier.
  - scikit-learn
  - xarray
  - einops
  # A test holds our declarations of the driver's interface to NVIDIA's cuda.h.
  - cuda-version=13.0
  - cuda-cudart-dev
  # A WebGPU adapter in software.
  - mesa-lavapipe
  - libvulkan-loader
  - openmpi
  - ruff
  - mypy
  - clang-tools=22
  - clang-22
  - pytorch-cpu
  # MKL is slow on AMD processors, which would flatter us.
  - libblas=*=*openblas
  - threadpoolctl
  - matplotlib-base
  - pip
  - pip:
      # The reference for GGUF files. conda-forge's release lacks mxfp4.
      - gguf>=0.19
      # ONNX's own operator tests, and the reference for whole models.
      - onnx
      - onnxruntime
