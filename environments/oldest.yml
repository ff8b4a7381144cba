# The newest C++ runtime that manylinux_2_28 lets a wheel ask of a system. We link against it.
channels: [conda-forge, nodefaults]
dependencies:
  - libstdcxx-ng=7.5
  - libgcc-ng=7.5
