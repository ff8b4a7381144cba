# The Python package. Installing it gives a folder that needs nothing from the build's environment.

file(GLOB_RECURSE binding_sources CONFIGURE_DEPENDS bindings/*.cpp)
# Optimising for size, as nanobind would, copies arguments slowly enough to show in small calls.
nanobind_add_module(_core NOMINSIZE STABLE_ABI NB_SUPPRESS_WARNINGS ${binding_sources})
target_include_directories(_core PRIVATE bindings)
target_link_libraries(_core PRIVATE numweft dlpack::dlpack)
link_oldest_runtime(_core)
target_precompile_headers(_core PRIVATE ${standard_headers} bindings/define.h)
# bindings/threads.cpp says why, and has the wrappers.
foreach(function PyEval_SaveThread PyEval_RestoreThread PyGILState_Ensure PyObject_Vectorcall
    PyObject_VectorcallMethod PyObject_Call PyObject_GetAttr PyObject_GetAttrString PyObject_Hash
    PyObject_RichCompareBool PyIter_Next Py_DecRef)
  target_link_options(_core PRIVATE -Wl,--wrap=${function})
endforeach()

# Writing the stubs imports the module, which a build for another processor or a sanitizer cannot.
if(NOT CMAKE_CROSSCOMPILING AND NOT CMAKE_CXX_FLAGS MATCHES -fsanitize)
  add_custom_command(TARGET _core POST_BUILD
    COMMAND Python::Interpreter ${CMAKE_CURRENT_SOURCE_DIR}/write_stubs.py $<TARGET_FILE_DIR:_core>
    VERBATIM)
  file(GLOB docstrings CONFIGURE_DEPENDS numweft/_docstrings/*.txt)
  set_property(TARGET _core APPEND PROPERTY LINK_DEPENDS ${docstrings})
endif()

set_target_properties(_core PROPERTIES INSTALL_RPATH $ORIGIN)
target_link_options(_core PRIVATE -Wl,--disable-new-dtags)

set(package COMPONENT python EXCLUDE_FROM_ALL)
install(TARGETS numweft numweft_cli _core DESTINATION numweft ${package})
install(DIRECTORY numweft DESTINATION . ${package} PATTERN __pycache__ EXCLUDE)
install(DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/stubs/ DESTINATION numweft/_core OPTIONAL ${package})
install(DIRECTORY ${PROJECT_SOURCE_DIR}/include DESTINATION numweft ${package})
install_dependencies(numweft numweft/licenses ${package})
file(GLOB nanobind_licence ${nanobind_DIR}/../../nanobind-*.dist-info/licenses/*)
install(FILES ${nanobind_licence} DESTINATION numweft/licenses/nanobind ${package})
