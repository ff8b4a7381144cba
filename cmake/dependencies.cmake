# Finds everything that the build needs, and names all that is missing in one message.

set(missing "")
macro(need description)
  find_package(${ARGN} QUIET)
  if(NOT ${ARGV1}_FOUND)
    string(APPEND missing "\n  ${description}")
  endif()
endmacro()

# GoogleTest asks for this too, and a flag that came only with the tests would rebuild everything.
set(THREADS_PREFER_PTHREAD_FLAG ON)
find_package(Threads REQUIRED)
need("Highway 1.2 or later (conda-forge: libhwy; Debian: libhwy-dev)" hwy 1.2 CONFIG)
need("SLEEF 3.6 or later (conda-forge: sleef; Debian: libsleef-dev)" sleef 3.6 CONFIG)
need("fmt 10 or later (conda-forge: fmt; Debian: libfmt-dev)" fmt 10 CONFIG)
need("DLPack 1.1 or later (conda-forge: dlpack; Debian: libdlpack-dev)" dlpack CONFIG)
need("CLI11 2 (conda-forge: cli11; Debian: libcli11-dev)" CLI11 2 CONFIG)
need("nlohmann_json 3 (conda-forge: nlohmann_json; Debian: nlohmann-json3-dev)"
  nlohmann_json 3 CONFIG)
need("Eigen 3.4 or later (conda-forge: eigen; Debian: libeigen3-dev)" Eigen3 CONFIG)
need("miniz 3 (conda-forge: miniz; Debian: libminiz-dev)" miniz 3 CONFIG)
need("zlib (conda-forge: zlib; Debian: zlib1g-dev)" ZLIB)

# conda-forge's and Debian's builds of these releases have no CMake package. The Makefile fetches
# them into the folder that is hinted at.
set(onnx_prefix ${PROJECT_SOURCE_DIR}/.env/onnx)
find_program(NUMWEFT_PROTOC protoc HINTS ${onnx_prefix}/bin)
find_library(NUMWEFT_PROTOBUF_LIBRARY protobuf-lite HINTS ${onnx_prefix}/lib)
find_path(NUMWEFT_PROTOBUF_HEADER_DIR google/protobuf/stubs/logging.h HINTS ${onnx_prefix}/include)
if(NOT NUMWEFT_PROTOC OR NOT NUMWEFT_PROTOBUF_LIBRARY OR NOT NUMWEFT_PROTOBUF_HEADER_DIR)
  string(APPEND missing
    "\n  Protocol Buffers 3.21 (conda-forge: libprotobuf; Debian: libprotobuf-dev, protobuf-compiler)")
endif()
file(GLOB python_packages ${NUMWEFT_PROTOBUF_HEADER_DIR}/../lib/python3*/site-packages)
find_file(NUMWEFT_ONNX_SCHEMA onnx/onnx.proto HINTS ${python_packages})
if(NOT NUMWEFT_ONNX_SCHEMA)
  string(APPEND missing "\n  onnx.proto of ONNX 1.16 or later (conda-forge and PyPI: onnx; Debian: libonnx-dev)")
endif()

find_program(NUMWEFT_PATCHELF patchelf)
if(NOT NUMWEFT_PATCHELF)
  string(APPEND missing "\n  patchelf (conda-forge, Debian and PyPI: patchelf)")
endif()

# The library itself is opened at run time.
find_path(NUMWEFT_WGPU_HEADER_DIR wgpu.h PATH_SUFFIXES webgpu)
find_library(NUMWEFT_WGPU_LIBRARY wgpu_native)
if(NOT EXISTS ${NUMWEFT_WGPU_HEADER_DIR}/webgpu.h)
  string(APPEND missing "\n  wgpu.h and webgpu.h of wgpu-native 27 (conda-forge: wgpu-native, webgpu-headers)")
endif()

find_path(NUMWEFT_NVTX_HEADER_DIR nvtx3/nvToolsExt.h
  PATH_SUFFIXES targets/x86_64-linux/include targets/sbsa-linux/include)
if(NOT NUMWEFT_NVTX_HEADER_DIR)
  string(APPEND missing "\n  the headers of NVTX 3 (conda-forge: cuda-nvtx-dev; PyPI: nvidia-nvtx)")
endif()

if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64")
  find_path(NUMWEFT_XBYAK_HEADER_DIR xbyak/xbyak.h)
  if(NOT NUMWEFT_XBYAK_HEADER_DIR)
    string(APPEND missing "\n  Xbyak (conda-forge: xbyak; Debian: libxbyak-dev)")
  endif()
endif()

if(NUMWEFT_PYTHON)
  need("Python 3.12 or later with its headers, or -DNUMWEFT_PYTHON=OFF (Debian: python3-dev)"
    Python 3.12 COMPONENTS Interpreter Development.Module Development.SABIModule)
  if(Python_FOUND)
    execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
      OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
    need("nanobind 2.8 or later, or -DNUMWEFT_PYTHON=OFF (conda-forge and PyPI: nanobind)" nanobind 2.8 CONFIG)
  endif()
endif()
if(NUMWEFT_TESTS)
  need("GoogleTest, or -DNUMWEFT_TESTS=OFF (conda-forge: gtest; Debian: libgtest-dev)"
    GTest CONFIG HINTS ${NUMWEFT_TEST_PREFIX})
endif()

if(missing)
  message(FATAL_ERROR "numweft needs these, which were not found:${missing}\n"
    "With micromamba, mamba or conda on the PATH, make, pip and -DNUMWEFT_FETCH=ON fetch them.")
endif()
