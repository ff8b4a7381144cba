# Our dependencies come as shared libraries only, so they travel with us. A process loads one library
# of each name, and another package's libhwy.so.1 may be older than ours. So we link against copies
# with names of our own, such as libnumweft-hwy.so, and list those in `bundled_libraries`.

set(bundled_libraries "")
set(renamings "")

# A library must come after those that it needs. Further arguments are for patchelf.
function(bundle original name)
  if(NOT name MATCHES "\\.so")
    string(APPEND name .so)
  endif()
  set(copy ${PROJECT_BINARY_DIR}/bundled/libnumweft-${name})
  cmake_path(GET copy FILENAME new_name)
  cmake_path(GET original PARENT_PATH folder)
  execute_process(COMMAND ${NUMWEFT_PATCHELF} --print-soname ${original}
    OUTPUT_VARIABLE old_name OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
  file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/bundled)
  # Stripping saves half a megabyte of the wheel. It comes first, as it may damage a patched file.
  execute_process(COMMAND ${CMAKE_STRIP} --strip-unneeded -o ${copy}.new ${original}
    COMMAND_ERROR_IS_FATAL ANY)
  execute_process(COMMAND ${NUMWEFT_PATCHELF} --set-soname ${new_name} ${renamings} ${ARGN}
    ${copy}.new COMMAND_ERROR_IS_FATAL ANY)
  execute_process(COMMAND ${NUMWEFT_PATCHELF} --force-rpath --set-rpath $ORIGIN ${copy}.new
    COMMAND_ERROR_IS_FATAL ANY)
  if(libnumweft-gcc.so IN_LIST ARGN)
    # __extendhfdf2 now comes from us. Under libgcc's name for its version, auditwheel would still
    # count it among what the system must have.
    execute_process(COMMAND python3 ${PROJECT_SOURCE_DIR}/cmake/rename_version.py
      ${copy}.new GCC_12.0.0 NUMWEFT_12 COMMAND_ERROR_IS_FATAL ANY)
  endif()
  if(--clear-symbol-version IN_LIST ARGN)
    # No symbol has this version now, but the loader would still ask libstdc++ for it.
    execute_process(COMMAND python3 ${PROJECT_SOURCE_DIR}/cmake/rename_version.py
      ${copy}.new GLIBCXX_3.4.29 GLIBCXX_3.4.19 COMMAND_ERROR_IS_FATAL ANY)
  endif()
  # A copy that keeps its time causes no new link.
  file(COPY_FILE ${copy}.new ${copy} ONLY_IF_DIFFERENT)
  file(REMOVE ${copy}.new)

  list(APPEND bundled_libraries ${copy})
  if(old_name)
    list(APPEND renamings --replace-needed ${old_name} ${new_name})
  endif()
  # Programs in the build's folder find NVRTC there.
  list(APPEND CMAKE_BUILD_RPATH ${folder})
  list(REMOVE_DUPLICATES CMAKE_BUILD_RPATH)
  return(PROPAGATE bundled_libraries renamings CMAKE_BUILD_RPATH)
endfunction()

if(NUMWEFT_OLDEST_RUNTIME)
  set(hwy_changes --replace-needed libgcc_s.so.1 libnumweft-gcc.so)
endif()

foreach(library hwy::hwy hwy::hwy_contrib sleef::sleef fmt::fmt miniz::miniz)
  get_target_property(kind ${library} TYPE)
  string(REGEX REPLACE ".*::" "" name ${library})
  if(kind STREQUAL SHARED_LIBRARY)
    get_target_property(original ${library} LOCATION)
    bundle(${original} ${name} ${${name}_changes})
    list(GET bundled_libraries -1 copy)
    # A project that includes ours may use the same targets, so ours stand beside them.
    add_library(bundled::${name} SHARED IMPORTED)
    set_target_properties(bundled::${name} PROPERTIES
      IMPORTED_LOCATION ${copy} IMPORTED_SONAME libnumweft-${name}.so)
    foreach(property INCLUDE_DIRECTORIES COMPILE_DEFINITIONS COMPILE_OPTIONS COMPILE_FEATURES)
      set_property(TARGET bundled::${name} PROPERTY INTERFACE_${property}
        $<TARGET_PROPERTY:${library},INTERFACE_${property}>)
    endforeach()
  else()
    add_library(bundled::${name} ALIAS ${library})
  endif()
endforeach()
if(NUMWEFT_OLDEST_RUNTIME)
  add_dependencies(bundled::hwy numweft_libgcc)
endif()

# This one is opened at run time. If there is none now, the system's is looked for then.
set(wgpu_file libwgpu_native.so)
if(NUMWEFT_WGPU_LIBRARY)
  bundle(${NUMWEFT_WGPU_LIBRARY} wgpu)
  set(wgpu_file libnumweft-wgpu.so)
endif()
set_source_files_properties(src/backends/webgpu/api.cpp PROPERTIES
  COMPILE_DEFINITIONS NUMWEFT_WGPU_FILE="${wgpu_file}")
