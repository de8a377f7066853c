cmake_minimum_required(VERSION 3.25)
project(ckpt VERSION 0.1.0 DESCRIPTION "Tools for PyTorch checkpoints" LANGUAGES CXX)

option(CKPT_BUILD_TOOLS "Build the command-line tools" ON)
option(CKPT_BUILD_TESTS "Build the library's tests" ${PROJECT_IS_TOP_LEVEL})
option(CKPT_WERROR "Treat warnings as errors" ${PROJECT_IS_TOP_LEVEL})

if(PROJECT_IS_TOP_LEVEL)
  if(NOT CMAKE_BUILD_TYPE)
    set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
  endif()
  set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
  set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
endif()
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_COMPILE_WARNING_AS_ERROR ${CKPT_WERROR})
# Leaving fields out of an initializer is how the options structs are meant to be used.
add_compile_options(-Wall -Wextra -Wpedantic -Wno-missing-field-initializers)
if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU" AND CMAKE_CXX_COMPILER_VERSION VERSION_LESS 13)
  add_compile_options(-Wno-restrict)  # GCC bug 105329: it fires inside std::string.
endif()

include(GNUInstallDirs)
find_package(fmt 9 REQUIRED)
find_package(nlohmann_json 3.11 REQUIRED)

add_subdirectory(lib)

# ckpt::torch is built if an enclosing project has found Torch, or if LibTorch_ROOT says where it is.
if(TARGET torch)
  set(CKPT_TORCH_TARGET torch)
elseif(LibTorch_ROOT)
  list(APPEND CMAKE_MODULE_PATH ${PROJECT_SOURCE_DIR}/cmake)
  find_package(LibTorch REQUIRED)
  set(CKPT_TORCH_TARGET LibTorch::cpu)
endif()
if(CKPT_TORCH_TARGET)
  add_subdirectory(lib/torch)
endif()

if(CKPT_BUILD_TOOLS)
  add_subdirectory(tools)
endif()
if(CKPT_BUILD_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
