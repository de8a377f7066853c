find_package(doctest 2.4 REQUIRED)
find_package(ZLIB REQUIRED)

file(GLOB unit_sources CONFIGURE_DEPENDS unit/*.cc)
add_executable(ckpt-unit-tests ${unit_sources})
set_target_properties(ckpt-unit-tests PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
target_include_directories(ckpt-unit-tests PRIVATE ${PROJECT_SOURCE_DIR}/lib/src)
target_compile_definitions(ckpt-unit-tests PRIVATE
  CKPT_TESTDATA="${PROJECT_SOURCE_DIR}/testdata" DOCTEST_CONFIG_SUPER_FAST_ASSERTS)
target_compile_options(ckpt-unit-tests PRIVATE -O1)
target_link_libraries(ckpt-unit-tests PRIVATE ckpt doctest::doctest fmt::fmt ZLIB::ZLIB)
add_test(NAME unit COMMAND ckpt-unit-tests)
