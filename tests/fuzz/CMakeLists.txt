# The trainer's target exists only beside LibTorch, which its reader of programs does not need.
set(program_sources fingerprint.cc program/archive.cc program/arithmetic.cc program/expression.cc
  program/graph_json.cc program/shapes.cc)
list(TRANSFORM program_sources PREPEND ${PROJECT_SOURCE_DIR}/trainer/)

add_library(ckpt-fuzz-targets STATIC bundle.cc exercise.cc targets.cc)
target_include_directories(ckpt-fuzz-targets PRIVATE
  ${PROJECT_SOURCE_DIR}/lib/src ${PROJECT_SOURCE_DIR}/trainer)
target_compile_definitions(ckpt-fuzz-targets PRIVATE CKPT_TESTDATA="${PROJECT_SOURCE_DIR}/testdata")
target_link_libraries(ckpt-fuzz-targets PRIVATE ckpt fmt::fmt nlohmann_json::nlohmann_json)
if(TARGET ckpt-train-core)
  target_link_libraries(ckpt-fuzz-targets PRIVATE ckpt-train-core)
else()
  target_sources(ckpt-fuzz-targets PRIVATE ${program_sources})
endif()

add_executable(ckpt-fuzz-findings findings_test.cc)
target_link_libraries(ckpt-fuzz-findings PRIVATE ckpt-test-main ckpt-fuzz-targets)
add_test(NAME findings COMMAND ckpt-fuzz-findings)

# Only Clang can link it: scripts/fuzz sets that up.
add_executable(ckpt-fuzz EXCLUDE_FROM_ALL fuzzer.cc)
target_link_libraries(ckpt-fuzz PRIVATE ckpt-fuzz-targets)
target_link_options(ckpt-fuzz PRIVATE -fsanitize=fuzzer)
