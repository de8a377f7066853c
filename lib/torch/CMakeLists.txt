add_library(ckpt-torch STATIC tensors.cc modules.cc)
add_library(ckpt::torch ALIAS ckpt-torch)
set_target_properties(ckpt-torch PROPERTIES EXPORT_NAME torch POSITION_INDEPENDENT_CODE ON)
target_include_directories(ckpt-torch PUBLIC $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>
  PRIVATE ../src)
# Not fmt: LibTorch's include folder has another version of it, which would shadow ours.
target_link_libraries(ckpt-torch PUBLIC ckpt $<BUILD_INTERFACE:${CKPT_TORCH_TARGET}>)
