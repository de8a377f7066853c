file(GLOB_RECURSE sources CONFIGURE_DEPENDS src/*.cc)

# The page of `ckpt-diff --html` is put together from its sources here, and compiled in as a string.
set(page_sources page.html page.css figures.js tree.js chart.js table.js keys.js main.js)
list(TRANSFORM page_sources PREPEND src/page/)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${page_sources})
block()
  foreach(source ${page_sources})
    cmake_path(GET source EXTENSION extension)
    file(READ ${source} text)
    string(APPEND page${extension} "${text}")
  endforeach()
  string(REPLACE "/* The styles */" "${page.css}" page "${page.html}")
  string(REPLACE "/* The scripts */" "${page.js}" page "${page}")
  configure_file(src/page/template.cc.in page_template.cc @ONLY)
endblock()

add_library(ckpt STATIC ${sources} ${CMAKE_CURRENT_BINARY_DIR}/page_template.cc)
add_library(ckpt::ckpt ALIAS ckpt)
set_target_properties(ckpt PROPERTIES POSITION_INDEPENDENT_CODE ON)
target_compile_features(ckpt PUBLIC cxx_std_20)
target_include_directories(ckpt PUBLIC $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>
  PRIVATE src)
# The kernels' loops vectorise only if the compiler may evaluate both sides of a choice.
target_compile_options(ckpt PRIVATE -fopenmp-simd -fno-trapping-math -fno-semantic-interposition)
target_link_libraries(ckpt PRIVATE
  fmt::fmt $<BUILD_INTERFACE:nlohmann_json::nlohmann_json> OpenSSL::Crypto ckpt::isal ckpt::re2
  ckpt::xxhash ckpt::zstd Threads::Threads ZLIB::ZLIB)
# Fused multiply-adds would make the bits of a blend depend on the CPU.
set_source_files_properties(src/kernels/blend_math.cc src/ops/blend_models.cc
  PROPERTIES COMPILE_OPTIONS -ffp-contract=off)
