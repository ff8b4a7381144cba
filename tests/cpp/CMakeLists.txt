file(GLOB test_sources CONFIGURE_DEPENDS *_test.cpp)

# Only the test of our own declarations needs NVIDIA's header.
find_path(NUMWEFT_CUDA_HEADER_DIR cuda.h
  HINTS ${NUMWEFT_TEST_PREFIX}/targets/${CMAKE_SYSTEM_PROCESSOR}-linux/include /usr/local/cuda/include)
if(NUMWEFT_CUDA_HEADER_DIR)
  set_source_files_properties(driver_interface_test.cpp PROPERTIES
    COMPILE_OPTIONS "-isystem;${NUMWEFT_CUDA_HEADER_DIR}")
else()
  list(FILTER test_sources EXCLUDE REGEX driver_interface_test)
endif()

add_executable(numweft_tests ${test_sources})
target_link_libraries(numweft_tests PRIVATE numweft_objects GTest::gtest_main)
if(NUMWEFT_TEST_PREFIX)
  # conda's GoogleTest needs conda's libstdc++.
  target_link_directories(numweft_tests PRIVATE ${NUMWEFT_TEST_PREFIX}/lib)
endif()

# It has the Vulkan loader's name inside, so that wgpu takes it for that once it is open.
add_library(vulkan_stand_in MODULE vulkan_stand_in.cpp)
target_link_options(vulkan_stand_in PRIVATE -Wl,-soname,libvulkan.so.1)
target_link_libraries(vulkan_stand_in PRIVATE ${CMAKE_DL_LIBS})
add_dependencies(numweft_tests vulkan_stand_in)

add_library(nvtx_tool MODULE nvtx_tool.cpp)
target_include_directories(nvtx_tool SYSTEM PRIVATE ${NUMWEFT_NVTX_HEADER_DIR})
