find_package(doctest 2.4 REQUIRED)
find_package(ZLIB REQUIRED)

# Only the tools go to bin/.
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
if(CMAKE_BUILD_TYPE STREQUAL "Release")
  add_compile_options(-O1)
endif()

add_library(ckpt-test-main STATIC unit/main.cc)
target_include_directories(ckpt-test-main PUBLIC unit ${PROJECT_SOURCE_DIR}/lib/src)
target_compile_definitions(ckpt-test-main PUBLIC
  CKPT_TESTDATA="${PROJECT_SOURCE_DIR}/testdata" DOCTEST_CONFIG_SUPER_FAST_ASSERTS)
target_link_libraries(ckpt-test-main PUBLIC ckpt doctest::doctest fmt::fmt)

file(GLOB unit_sources CONFIGURE_DEPENDS unit/*_test.cc)
add_executable(ckpt-unit-tests ${unit_sources})
target_link_libraries(ckpt-unit-tests PRIVATE ckpt-test-main ZLIB::ZLIB)
add_test(NAME unit COMMAND ckpt-unit-tests)

add_subdirectory(fuzz)

add_library(ckpt-interpose MODULE faults/interpose.cc)

add_executable(strip_head ${PROJECT_SOURCE_DIR}/docs/examples/strip_head.cc)
target_link_libraries(strip_head PRIVATE ckpt::ckpt)

if(TARGET ckpt-train-core)
  add_executable(ckpt-train-tests trainer/core_test.cc)
  target_link_libraries(ckpt-train-tests PRIVATE ckpt-test-main ckpt-train-core)
  add_test(NAME trainer COMMAND ckpt-train-tests)
endif()

if(TARGET ckpt::torch)
  add_executable(ckpt-torch-tests torch/bridge_test.cc)
  target_link_libraries(ckpt-torch-tests PRIVATE ckpt-test-main ckpt::torch)
  add_test(NAME torch COMMAND ckpt-torch-tests)

  add_executable(predict ${PROJECT_SOURCE_DIR}/docs/examples/predict.cc)
  target_link_libraries(predict PRIVATE ckpt::torch)
endif()

if(TARGET ckpt-train)
  add_library(ckpt-detection-ops MODULE trainer/detection_ops.cc)
  target_link_libraries(ckpt-detection-ops PRIVATE ckpt-train-set-loss)
endif()
