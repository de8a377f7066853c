# Finds the CPU part of LibTorch in a LibTorch download or in PyTorch's Python package, and defines
# LibTorch::cpu. PyTorch's own TorchConfig.cmake demands a CUDA toolkit if the package is a CUDA
# build, as the default wheel is. Set LibTorch_ROOT to the folder that holds include/ and lib/.

find_path(LibTorch_INCLUDE_DIR ATen/ATen.h)
find_library(LibTorch_CPU_LIBRARY torch_cpu)
find_library(LibTorch_C10_LIBRARY c10)

include(FindPackageHandleStandardArgs)
find_package_handle_standard_args(LibTorch
  REQUIRED_VARS LibTorch_CPU_LIBRARY LibTorch_C10_LIBRARY LibTorch_INCLUDE_DIR)

if(LibTorch_FOUND AND NOT TARGET LibTorch::cpu)
  add_library(LibTorch::cpu INTERFACE IMPORTED GLOBAL)
  target_include_directories(LibTorch::cpu INTERFACE
    ${LibTorch_INCLUDE_DIR} ${LibTorch_INCLUDE_DIR}/torch/csrc/api/include)
  target_link_libraries(LibTorch::cpu INTERFACE ${LibTorch_CPU_LIBRARY} ${LibTorch_C10_LIBRARY})
endif()
