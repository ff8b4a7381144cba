# What `make` compiles with on x86-64: the oldest g++ that we support, and the oldest C library.
# cmake/manylinux.cmake uses it.
channels: [conda-forge, nodefaults]
dependencies:
  - gxx_impl_linux-64=12
  - sysroot_linux-64=2.28
  - auditwheel
  - patchelf
