# What building and running need, but for the compiler.
channels: [conda-forge, nodefaults]
dependencies:
  - cmake>=3.26
  - ninja
  - ccache
  - python=3.12
  - nanobind=2
  - scikit-build-core
  - pip
  # Opened at run time, to compile kernels.
  - cuda-nvrtc
  # Libraries. cmake/fetch.cmake takes all from here on.
  - libhwy=1.4
  - sleef=3.9
  - fmt=12
  - cli11=2
  - nlohmann_json=3
  - miniz=3
  - zlib
  - dlpack=1
  - wgpu-native=27
  - webgpu-headers
  # It gives our copies of those libraries names of their own.
  - patchelf
  # Headers alone: for the orders of sparse factors, and for the ranges that profilers show.
  - eigen
  - cuda-nvtx-dev
  - cuda-version=13.0
