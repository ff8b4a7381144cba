cmake_minimum_required(VERSION 3.25)
project(numweft VERSION 0.1.0 LANGUAGES CXX)

option(NUMWEFT_PYTHON "Build the Python package" ${PROJECT_IS_TOP_LEVEL})
option(NUMWEFT_TESTS "Build the C++ tests" OFF)
option(NUMWEFT_FETCH "Get the libraries from conda-forge, if there is a conda tool" OFF)

if(NOT CMAKE_BUILD_TYPE AND PROJECT_IS_TOP_LEVEL)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
elseif(NOT CMAKE_BUILD_TYPE)
  # The choice is the other project's, but nobody wants kernels that are not optimised.
  add_compile_options(-O2)
endif()
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG")
# GCC cannot see that an InlineVector reads only the elements that it has set.
add_compile_options(-Wall -Wextra -Wno-missing-field-initializers
  $<$<CXX_COMPILER_ID:GNU>:-Wno-maybe-uninitialized>)

if(NUMWEFT_FETCH)
  include(cmake/fetch.cmake)
endif()
include(cmake/dependencies.cmake)
include(cmake/oldest_runtime.cmake)
include(cmake/bundle.cmake)

# The C++ tests link these objects directly, to reach what the shared library hides.
file(GLOB_RECURSE library_sources CONFIGURE_DEPENDS src/*.cpp)
file(GLOB_RECURSE onnx_sources CONFIGURE_DEPENDS src/onnx/*.cpp)
list(REMOVE_ITEM library_sources ${onnx_sources})
file(GLOB kernel_sources CONFIGURE_DEPENDS
  include/numweft/cuda/*.cuh src/primitives/kernels/*.cuh src/backends/cuda/kernels/*.cuh
  src/backends/cuda/*/kernels/*.cuh src/backends/cuda/kernels/conv/*.cuh
  src/backends/webgpu/kernels/*.wgsl)
add_custom_command(
  OUTPUT embedded_sources.cpp
  COMMAND ${CMAKE_COMMAND} -DOUTPUT=embedded_sources.cpp "-DSOURCES=${kernel_sources}"
          -P ${PROJECT_SOURCE_DIR}/cmake/embed.cmake
  DEPENDS ${kernel_sources} cmake/embed.cmake
  VERBATIM)
add_library(numweft_objects OBJECT ${library_sources} embedded_sources.cpp)
target_include_directories(numweft_objects PUBLIC include src)
target_include_directories(numweft_objects SYSTEM PUBLIC
  ${NUMWEFT_WGPU_HEADER_DIR} ${NUMWEFT_NVTX_HEADER_DIR} ${NUMWEFT_XBYAK_HEADER_DIR})
target_link_libraries(numweft_objects
  PUBLIC bundled::hwy bundled::hwy_contrib bundled::sleef bundled::fmt dlpack::dlpack
  nlohmann_json::nlohmann_json bundled::miniz Eigen3::Eigen Threads::Threads ZLIB::ZLIB
  ${CMAKE_DL_LIBS})
# Only an explicit fma may fuse, or results would depend on the instruction set.
set(arithmetic_flags -ffp-contract=off -fno-math-errno -fno-trapping-math)
target_compile_options(numweft_objects PRIVATE ${arithmetic_flags})
target_compile_definitions(numweft_objects PRIVATE
  NUMWEFT_VERSION="${PROJECT_VERSION}"
  # Every target is compiled once more, so only AVX-512, AVX2, NEON and the baseline are kept.
  "HWY_DISABLED_TARGETS=~(HWY_AVX3|HWY_AVX2|HWY_SSE2|HWY_NEON_WITHOUT_AES)")
set(vector_loops ${library_sources})
list(FILTER vector_loops INCLUDE REGEX "_loops.cpp$|cpu/.*_kernels.cpp$|/strided_copy.cpp$|/cpu/(sort|index)/\
|/cpu/.*/(scan|tiling|panel|sparse).cpp$|/linalg/host/(rotations|schur|triangular).cpp$|/direct/host_")
set(vector_options -O3)
if(CMAKE_CXX_FLAGS MATCHES -fsanitize)
  # These checks keep every vector in memory, and a matrix kernel then takes many minutes to compile.
  set(vector_options -fno-sanitize-address-use-after-scope -fno-sanitize=null,alignment,object-size,pointer-overflow)
endif()
# GCC takes its optimisation level from a precompiled header, and would then vectorise nothing.
set_source_files_properties(${vector_loops} PROPERTIES COMPILE_OPTIONS "${vector_options}"
  SKIP_PRECOMPILE_HEADERS ON)
# Reading these takes half of the time of most files.
set(standard_headers <algorithm> <array> <atomic> <complex> <functional> <map> <memory> <mutex>
  <numeric> <optional> <set> <span> <string> <variant> <vector>)
target_precompile_headers(numweft_objects PRIVATE ${standard_headers}
  include/numweft/tensor.h src/core/apply.h src/base/errors.h src/ir/formula.h)

include(cmake/onnx.cmake)

add_library(numweft SHARED)
add_library(numweft::numweft ALIAS numweft)
target_link_libraries(numweft PRIVATE numweft_objects numweft_onnx)
# The library calls its own functions directly, and not through the dynamic linker's table.
target_link_options(numweft PRIVATE -Wl,-Bsymbolic-functions)
target_link_options(numweft PRIVATE -Wl,--no-undefined -Wl,--as-needed
  -Wl,--version-script=${PROJECT_SOURCE_DIR}/cmake/exports.map)
target_include_directories(numweft PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
target_compile_features(numweft PUBLIC cxx_std_20)
link_oldest_runtime(numweft)
# A linker with a sysroot seeks the libraries that ours needs inside that root, unless it is told.
get_target_property(zlib_file ZLIB::ZLIB LOCATION)
cmake_path(GET zlib_file PARENT_PATH zlib_folder)
target_link_options(numweft INTERFACE
  "$<BUILD_INTERFACE:LINKER:-rpath-link,${PROJECT_BINARY_DIR}/bundled:${zlib_folder}>")

file(GLOB cli_sources CONFIGURE_DEPENDS cli/*.cpp)
add_executable(numweft_cli ${cli_sources})
set_target_properties(numweft_cli PROPERTIES OUTPUT_NAME numweft EXPORT_NAME cli)
target_link_libraries(numweft_cli PRIVATE numweft CLI11::CLI11 nlohmann_json::nlohmann_json bundled::fmt)
link_oldest_runtime(numweft_cli)

if(PROJECT_IS_TOP_LEVEL)
  foreach(example classify demo fit llama resnet)
    add_executable(${example} examples/${example}.cpp)
    target_link_libraries(${example} PRIVATE numweft)
  endforeach()
endif()

include(cmake/install.cmake)
if(NUMWEFT_PYTHON)
  add_subdirectory(python)
endif()
if(NUMWEFT_TESTS)
  add_subdirectory(tests/cpp)
endif()
