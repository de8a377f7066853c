# Finds LibTorch in a LibTorch download or in PyTorch's Python package, and defines LibTorch::cpu.
# Set LibTorch_ROOT to the folder that holds include/ and lib/. PyTorch's own TorchConfig.cmake
# demands a CUDA toolkit if the package is a CUDA build, as the default wheel is.
#
# For a CUDA build it defines LibTorch::cuda too, with the headers of CUDA and NCCL. A wheel brings
# along all but CCCL's; otherwise they come from the conda environment or from CUDAToolkit_ROOT.

find_path(LibTorch_INCLUDE_DIR ATen/ATen.h)
find_library(LibTorch_CPU_LIBRARY torch_cpu)
find_library(LibTorch_C10_LIBRARY c10)

include(FindPackageHandleStandardArgs)
find_package_handle_standard_args(LibTorch
  REQUIRED_VARS LibTorch_CPU_LIBRARY LibTorch_C10_LIBRARY LibTorch_INCLUDE_DIR)
if(NOT LibTorch_FOUND OR TARGET LibTorch::cpu)
  return()
endif()

add_library(LibTorch::cpu INTERFACE IMPORTED GLOBAL)
target_include_directories(LibTorch::cpu INTERFACE
  ${LibTorch_INCLUDE_DIR} ${LibTorch_INCLUDE_DIR}/torch/csrc/api/include)
target_link_libraries(LibTorch::cpu INTERFACE ${LibTorch_CPU_LIBRARY} ${LibTorch_C10_LIBRARY})

cmake_path(GET LibTorch_CPU_LIBRARY PARENT_PATH torch_libraries)
if(NOT EXISTS ${torch_libraries}/libtorch_cuda.so)
  return()
endif()
file(GLOB cuda_roots ${LibTorch_ROOT}/../nvidia/* ${torch_libraries}/../targets/*)
list(APPEND cuda_roots ${LibTorch_ROOT}/../triton/backends/nvidia ${torch_libraries}/..
  ${CUDAToolkit_ROOT} /usr/local/cuda)
set(cuda_includes "")
foreach(header cuda_runtime_api.h cublas_v2.h cusparse.h cusolverDn.h nccl.h crt/host_defines.h
    nv/target)
  string(MAKE_C_IDENTIFIER LibTorch_${header} folder)
  find_path(${folder} ${header} HINTS ${cuda_roots} PATH_SUFFIXES include include/cccl)
  if(NOT ${folder})
    message(WARNING "${header} was not found, so ckpt-train will not use GPUs. Set "
      "CUDAToolkit_ROOT, or for a wheel: pip install nvidia-cuda-cccl (CUDA 12: nvidia-cuda-cccl-cu12)")
    return()
  endif()
  list(APPEND cuda_includes ${${folder}})
endforeach()
add_library(LibTorch::cuda INTERFACE IMPORTED GLOBAL)
target_include_directories(LibTorch::cuda INTERFACE ${cuda_includes})
target_link_libraries(LibTorch::cuda INTERFACE LibTorch::cpu
  ${torch_libraries}/libtorch_cuda.so ${torch_libraries}/libc10_cuda.so)
