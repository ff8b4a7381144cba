# Gets the libraries that environments/build.yml and onnx.yml list from conda-forge, into the build's own folder.

find_program(NUMWEFT_CONDA NAMES micromamba mamba conda $ENV{MAMBA_EXE} $ENV{CONDA_EXE})
set(fetched ${PROJECT_BINARY_DIR}/dependencies)
if(NUMWEFT_CONDA AND NOT EXISTS ${fetched}/.complete)
  file(READ ${PROJECT_SOURCE_DIR}/environments/build.yml listing)
  string(REGEX REPLACE ".*# Libraries" "" listing "${listing}")
  string(REGEX MATCHALL "\n  - [^\n]+" packages "${listing}")
  list(TRANSFORM packages REPLACE "\n  - " "")
  if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64")
    list(APPEND packages xbyak)
  endif()
  message(STATUS "Fetching numweft's dependencies with ${NUMWEFT_CONDA}")
  file(REMOVE_RECURSE ${fetched})
  execute_process(COMMAND ${NUMWEFT_CONDA} create --yes --quiet --prefix ${fetched}
    --override-channels --channel conda-forge ${packages} COMMAND_ERROR_IS_FATAL ANY)
  file(TOUCH ${fetched}/.complete)
endif()
set(fetched_onnx ${PROJECT_BINARY_DIR}/onnx-dependencies)
if(NUMWEFT_CONDA AND NOT EXISTS ${fetched_onnx}/.complete)
  file(REMOVE_RECURSE ${fetched_onnx})
  execute_process(COMMAND ${NUMWEFT_CONDA} env create --yes --quiet --prefix ${fetched_onnx}
    --file ${PROJECT_SOURCE_DIR}/environments/onnx.yml COMMAND_ERROR_IS_FATAL ANY)
  execute_process(COMMAND ${NUMWEFT_CONDA} install --yes --quiet --prefix ${fetched_onnx}
    --override-channels --channel conda-forge --no-deps "onnx>=1.16" COMMAND_ERROR_IS_FATAL ANY)
  file(TOUCH ${fetched_onnx}/.complete)
endif()
list(PREPEND CMAKE_PREFIX_PATH ${fetched} ${fetched_onnx})
