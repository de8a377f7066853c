# find_package(ckpt) defines ckpt::ckpt, and with COMPONENTS torch, ckpt::torch too.

macro(ckpt_not_found reason)
  set(ckpt_FOUND FALSE)
  set(ckpt_NOT_FOUND_MESSAGE "${reason}")
  return()
endmacro()

include(${CMAKE_CURRENT_LIST_DIR}/ckptDependencies.cmake)
ckpt_find_linked_dependencies()
if(ckpt_missing)
  ckpt_describe_missing(ckpt_complaint)
  ckpt_not_found("${ckpt_complaint}")
endif()
include(${CMAKE_CURRENT_LIST_DIR}/ckpt-targets.cmake)

if("torch" IN_LIST ckpt_FIND_COMPONENTS AND NOT TARGET ckpt::torch
    AND EXISTS ${CMAKE_CURRENT_LIST_DIR}/ckpt-torch-targets.cmake)
  if(NOT TARGET torch)
    list(APPEND CMAKE_MODULE_PATH ${CMAKE_CURRENT_LIST_DIR})
    find_package(LibTorch QUIET)
    list(POP_BACK CMAKE_MODULE_PATH)
  endif()
  if(TARGET torch OR TARGET LibTorch::cpu)
    include(${CMAKE_CURRENT_LIST_DIR}/ckpt-torch-targets.cmake)
    target_link_libraries(ckpt::torch INTERFACE $<IF:$<TARGET_EXISTS:torch>,torch,LibTorch::cpu>)
  endif()
endif()

foreach(ckpt_component IN LISTS ckpt_FIND_COMPONENTS)
  if(TARGET ckpt::${ckpt_component})
    set(ckpt_${ckpt_component}_FOUND TRUE)
  elseif(ckpt_FIND_REQUIRED_${ckpt_component})
    ckpt_not_found("There is no ckpt::${ckpt_component}. The one component is torch. For it, \
ckpt must have been built with LibTorch_ROOT, and this project must set that too, or find Torch.")
  endif()
endforeach()
