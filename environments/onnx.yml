# What reading ONNX files needs. cmake/fetch.cmake takes the same, and both add the schema that
# the package onnx holds, without its dependencies.
channels: [conda-forge, nodefaults]
dependencies:
  # Later releases need Abseil, which is dozens of shared libraries.
  - libprotobuf=3.21.12
