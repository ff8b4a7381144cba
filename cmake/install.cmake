# `cmake --install` and CPack: the library, its headers and the command, in a tree that can be moved.

include(CMakePackageConfigHelpers)

# conda's package of NVTX has the CUDA toolkit's EULA, but the headers state their own licence.
file(READ ${NUMWEFT_NVTX_HEADER_DIR}/nvtx3/nvToolsExt.h nvtx_header)
string(FIND "${nvtx_header}" "*/" notice_length)
string(SUBSTRING "${nvtx_header}" 0 ${notice_length} nvtx_notice)
file(CONFIGURE OUTPUT nvtx/NOTICE CONTENT "${nvtx_notice}*/\n" @ONLY)

# The bundled libraries, their licences, and those of what is compiled in.
function(install_dependencies libraries licences)
  install(FILES ${bundled_libraries} DESTINATION ${libraries} ${ARGN})
  if(NUMWEFT_OLDEST_RUNTIME)
    install(TARGETS numweft_libgcc DESTINATION ${libraries} ${ARGN})
  endif()

  install(FILES ${PROJECT_BINARY_DIR}/nvtx/NOTICE ${PROJECT_SOURCE_DIR}/LICENSE
    DESTINATION ${licences}/nvtx ${ARGN})
  install(FILES ${PROJECT_SOURCE_DIR}/LICENSE ${PROJECT_SOURCE_DIR}/src/stats/sobol_numbers.LICENSE
    DESTINATION ${licences} ${ARGN})
  # conda keeps them with each package.
  foreach(package libhwy wgpu-native sleef fmt miniz eigen cli11 nlohmann_json dlpack xbyak libprotobuf onnx)
    file(GLOB record ${hwy_DIR}/../../../conda-meta/${package}-[0-9]*.json
      ${NUMWEFT_PROTOBUF_HEADER_DIR}/../conda-meta/${package}-[0-9]*.json)
    if(record)
      list(GET record 0 record)
      file(READ ${record} text)
      string(JSON folder GET "${text}" extracted_package_dir)
      install(DIRECTORY ${folder}/info/licenses/ DESTINATION ${licences}/${package} OPTIONAL ${ARGN})
    endif()
  endforeach()
endfunction()

# In the Python package everything lies in one folder.
set_target_properties(numweft PROPERTIES INSTALL_RPATH "$ORIGIN/numweft.libs;$ORIGIN")
set_target_properties(numweft_cli PROPERTIES
  INSTALL_RPATH "$ORIGIN;$ORIGIN/../lib/numweft.libs;$ORIGIN/../lib")
# With the older kind of search path, that of whoever loads us is searched too. In a conda
# environment that finds conda's libstdc++; loading the system's first would break SciPy there.
target_link_options(numweft PRIVATE -Wl,--disable-new-dtags)
# A program must find the libraries beside ours when it is linked, too.
target_link_options(numweft INTERFACE
  $<INSTALL_INTERFACE:LINKER:-rpath-link,$<INSTALL_PREFIX>/lib/numweft.libs>)

install(TARGETS numweft numweft_cli EXPORT numweft
  LIBRARY DESTINATION lib RUNTIME DESTINATION bin INCLUDES DESTINATION include)
install(DIRECTORY include DESTINATION .)
install_dependencies(lib/numweft.libs share/licenses/numweft)
install(EXPORT numweft NAMESPACE numweft:: FILE numweftConfig.cmake DESTINATION lib/cmake/numweft)
write_basic_package_version_file(numweftConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${PROJECT_BINARY_DIR}/numweftConfigVersion.cmake DESTINATION lib/cmake/numweft)
configure_file(cmake/numweft.pc.in numweft.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/numweft.pc DESTINATION lib/pkgconfig)

if(PROJECT_IS_TOP_LEVEL)
  set(CPACK_GENERATOR TGZ)
  set(CPACK_SYSTEM_NAME linux-${CMAKE_SYSTEM_PROCESSOR})
  include(CPack)
endif()
