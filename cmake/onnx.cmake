# The ONNX importer: our copy of protobuf's lite runtime, the code that protoc makes of ONNX's
# schema, and src/onnx.

# A program may use another release of protobuf, whose symbols have the same names. So those of our
# copy move from the namespace `google` to `numweft_google`. An older patchelf cannot do that.
set(protobuf_changes "")
set(protobuf_definitions "")
execute_process(COMMAND ${NUMWEFT_PATCHELF} --help OUTPUT_VARIABLE help ERROR_VARIABLE help)
if(NUMWEFT_PROTOBUF_LIBRARY MATCHES "\\.so" AND help MATCHES rename-dynamic-symbols)
  execute_process(COMMAND ${CMAKE_NM} --dynamic --defined-only ${NUMWEFT_PROTOBUF_LIBRARY}
    OUTPUT_VARIABLE listing COMMAND_ERROR_IS_FATAL ANY)
  string(REGEX MATCHALL "_Z[A-Za-z0-9_]*6google[A-Za-z0-9_]*" symbols "${listing}")
  set(new_names "")
  foreach(symbol IN LISTS symbols)
    string(REPLACE 6google 14numweft_google renamed ${symbol})
    string(APPEND new_names "${symbol} ${renamed}\n")
  endforeach()
  if(NUMWEFT_OLDEST_RUNTIME)
    # This one function is newer than manylinux_2_28 allows, and an older one does the same.
    string(APPEND new_names "_ZSt28__throw_bad_array_new_lengthv __cxa_throw_bad_array_new_length\n")
    set(protobuf_changes --clear-symbol-version _ZSt28__throw_bad_array_new_lengthv)
  endif()
  file(WRITE ${PROJECT_BINARY_DIR}/onnx/symbols.txt "${new_names}")
  list(APPEND protobuf_changes --rename-dynamic-symbols ${PROJECT_BINARY_DIR}/onnx/symbols.txt)
  set(protobuf_definitions google=numweft_google)
endif()
set(protobuf_library ${NUMWEFT_PROTOBUF_LIBRARY})
if(NUMWEFT_PROTOBUF_LIBRARY MATCHES "\\.so")
  bundle(${NUMWEFT_PROTOBUF_LIBRARY} protobuf.so.3 ${protobuf_changes})
  list(GET bundled_libraries -1 protobuf_library)
endif()

set(schema ${PROJECT_BINARY_DIR}/onnx/onnx)
configure_file(${NUMWEFT_ONNX_SCHEMA} ${schema}.proto COPYONLY)
add_custom_command(OUTPUT ${schema}.pb.cc ${schema}.pb.h
  COMMAND ${NUMWEFT_PROTOC} --cpp_out=lite:. onnx.proto
  WORKING_DIRECTORY ${PROJECT_BINARY_DIR}/onnx DEPENDS ${schema}.proto VERBATIM)

add_library(numweft_onnx OBJECT ${onnx_sources} ${schema}.pb.cc)
target_include_directories(numweft_onnx PRIVATE include src)
target_include_directories(numweft_onnx SYSTEM PRIVATE
  ${PROJECT_BINARY_DIR}/onnx ${NUMWEFT_PROTOBUF_HEADER_DIR})
target_compile_definitions(numweft_onnx PRIVATE ${protobuf_definitions})
target_link_libraries(numweft_onnx PUBLIC bundled::fmt ${protobuf_library} Threads::Threads)
# This code runs while a model is read or traced, and not when its plan is replayed.
target_compile_options(numweft_onnx PRIVATE -Os ${arithmetic_flags})
target_precompile_headers(numweft_onnx PRIVATE ${standard_headers} src/onnx/operators/operators.h)
set_source_files_properties(${schema}.pb.cc PROPERTIES SKIP_PRECOMPILE_HEADERS ON COMPILE_OPTIONS -w)
