# With manylinux.cmake, makes a target need no newer libstdc++ and libgcc than NUMWEFT_OLDEST_RUNTIME.
#
# What the old libstdc++ lacks, such as <filesystem>, is copied in from the compiler's static one, as
# Red Hat's toolsets do. Copying all of it would give a process two sets of locales and two counts of
# the exceptions in flight, and C++ programs pass streams and exceptions to and from us.

function(link_oldest_runtime target)
  if(NUMWEFT_OLDEST_RUNTIME)
    # The compiler's own -lstdc++ and -lgcc_s find these linker scripts first.
    set(scripts ${PROJECT_BINARY_DIR}/oldest_runtime)
    file(CONFIGURE OUTPUT ${scripts}/libstdc++.so
      CONTENT "INPUT(\"${NUMWEFT_OLDEST_RUNTIME}/libstdc++.so.6\" -l:libstdc++.a)\n")
    file(CONFIGURE OUTPUT ${scripts}/libgcc_s.so
      CONTENT "INPUT(\"${NUMWEFT_OLDEST_RUNTIME}/libgcc_s.so.1\" -lgcc)\n")
    target_link_options(${target} PRIVATE -L${scripts} LINKER:--exclude-libs,libstdc++.a)
    # With conda's specs, the compiler would leave its own folder on the target's search path.
    target_link_options(${target} PRIVATE -specs=builtin.specs)
  endif()
endfunction()

if(NUMWEFT_OLDEST_RUNTIME)
  add_library(numweft_libgcc SHARED cmake/libgcc_for_highway.cpp)
  set_target_properties(numweft_libgcc PROPERTIES OUTPUT_NAME numweft-gcc
    LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bundled CXX_VISIBILITY_PRESET default INSTALL_RPATH $ORIGIN
    LINK_DEPENDS ${PROJECT_SOURCE_DIR}/cmake/libgcc_for_highway.map)
  target_link_options(numweft_libgcc PRIVATE LINKER:--as-needed
    LINKER:--version-script=${PROJECT_SOURCE_DIR}/cmake/libgcc_for_highway.map)
  link_oldest_runtime(numweft_libgcc)
endif()
