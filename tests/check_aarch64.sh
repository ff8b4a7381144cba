#!/bin/sh
# Builds for 64-bit Arm, and runs the tests of the CPU's kernels under emulation.
# It needs Debian's g++-aarch64-linux-gnu, qemu-user and mmdebstrap.
set -eu
source=$(realpath "$(dirname "$0")/..")
root=$source/.env/aarch64
build=$source/build/aarch64
libraries=$root/usr/lib/aarch64-linux-gnu
cross="-G Ninja -DCMAKE_SYSTEM_NAME=Linux -DCMAKE_SYSTEM_PROCESSOR=aarch64 -DCMAKE_BUILD_TYPE=Release"
export CC=aarch64-linux-gnu-gcc CXX=aarch64-linux-gnu-g++

if [ ! -e "$root/.complete" ]; then
  rm -rf "$root"
  mmdebstrap --quiet --variant=extract --arch=arm64 \
    --include=libhwy-dev,libsleef-dev,libfmt-dev,zlib1g-dev,libprotobuf-dev,python3,libstdc++6 trixie "$root"
  ln -s usr/lib "$root/lib"
  python3 -m pip install --quiet --target "$root/packages" --python-version 3.13 --only-binary :all: \
    --platform manylinux_2_28_aarch64 --platform manylinux2014_aarch64 \
    numpy scipy ml_dtypes mpmath pytest hypothesis
  # This release of Debian lacks miniz.
  git clone --quiet "${MINIZ_REPOSITORY:-https://github.com/richgel999/miniz}" "$root/miniz"
  # shellcheck disable=SC2086
  cmake -S "$root/miniz" -B "$root/miniz/build" $cross -DBUILD_SHARED_LIBS=ON -DBUILD_EXAMPLES=OFF \
    -DBUILD_TESTS=OFF -DCMAKE_INSTALL_PREFIX="$root/opt" >/dev/null
  cmake --build "$root/miniz/build" --target install >/dev/null
  # These must be found before the host's, and Debian's C library must not be.
  for name in hwy fmt zlib.h zconf.h sleef.h aarch64-linux-gnu/sleef.h; do
    if [ -e "$root/usr/include/$name" ]; then ln -sf "$root/usr/include/$name" "$root/opt/include/"; fi
  done
  touch "$root/.complete"
fi

# The headers of Python's stable interface are the same on both.
flags="-Wl,--allow-shlib-undefined"
# shellcheck disable=SC2086
cmake -S "$source" -B "$build" $cross -DCMAKE_PREFIX_PATH="$root/opt;$CONDA_PREFIX" \
  -DCMAKE_CXX_FLAGS="-I$root/opt/include -I$root/opt/include/miniz -Wno-psabi" -DCMAKE_SYSROOT="$root" \
  -DCMAKE_EXE_LINKER_FLAGS=$flags -DCMAKE_SHARED_LINKER_FLAGS=$flags \
  -DPython_EXECUTABLE="$(command -v python3)" -Dhwy_DIR="$libraries/cmake/hwy" \
  -Dsleef_DIR="$libraries/cmake/sleef" -Dfmt_DIR="$libraries/cmake/fmt" \
  -DNUMWEFT_PROTOBUF_LIBRARY="$libraries/libprotobuf-lite.so" \
  -DZLIB_LIBRARY="$libraries/libz.so.1" -DZLIB_INCLUDE_DIR="$root/opt/include" >/dev/null
cmake --build "$build" --target _core --parallel "$(nproc)"
mkdir -p "$build/site"
cp -r "$source/python/numweft" "$build/site"
cp "$build"/python/_core*.so "$build/site/numweft"

cd "$source/tests/python"
{
  printf 'matmul/test_%s.py\n' matmul narrow_products other_products
  printf '%s.py\n' nn/test_nn fft/test_fft sparse/test_sparse
  printf 'ops/test_%s.py\n' elementwise accuracy casts reductions sorting indexing
  printf 'linalg/test_factorizations.py::test_%s\n' eigh svd lu cholesky qr
} |
  xargs -n 1 -P "$(nproc)" qemu-aarch64 -cpu cortex-a72 -L "$root" -E OPENBLAS_NUM_THREADS=1 \
    -E NUMWEFT_NUM_THREADS=2 -E PYTHONPATH="$build/site:$root/packages" \
    "$root/usr/bin/python3" -m pytest -q -p no:cacheprovider
