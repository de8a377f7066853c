find_package(OpenSSL 3 REQUIRED COMPONENTS Crypto)
find_package(PkgConfig REQUIRED)
find_package(Threads REQUIRED)
find_package(ZLIB REQUIRED)
pkg_check_modules(isal REQUIRED IMPORTED_TARGET libisal)
pkg_check_modules(re2 REQUIRED IMPORTED_TARGET re2)
pkg_check_modules(xxhash REQUIRED IMPORTED_TARGET libxxhash)
pkg_check_modules(zstd REQUIRED IMPORTED_TARGET libzstd)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS src/*.cc)
add_library(ckpt STATIC ${sources})
add_library(ckpt::ckpt ALIAS ckpt)
set_target_properties(ckpt PROPERTIES POSITION_INDEPENDENT_CODE ON)
target_compile_features(ckpt PUBLIC cxx_std_20)
target_include_directories(ckpt PUBLIC include PRIVATE src)
# The kernels' loops vectorise only if the compiler may evaluate both sides of a choice.
target_compile_options(ckpt PRIVATE -fopenmp-simd -fno-trapping-math -fno-semantic-interposition)
target_link_libraries(ckpt PRIVATE
  fmt::fmt nlohmann_json::nlohmann_json OpenSSL::Crypto PkgConfig::isal PkgConfig::re2
  PkgConfig::xxhash PkgConfig::zstd Threads::Threads ZLIB::ZLIB)
