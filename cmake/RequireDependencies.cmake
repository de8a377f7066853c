# Finds all that the library and the tools are built with, or stops with one message for all.

include(ckptDependencies)

macro(ckpt_find_build_dependencies)
  ckpt_find_linked_dependencies()
  set(ckpt_linked_packages ${ckpt_packages})
  ckpt_find_package(nlohmann_json 3.11 nlohmann_json::nlohmann_json nlohmann-json3-dev)
  if(CKPT_BUILD_TOOLS)
    ckpt_find_package(CLI11 2.1 CLI11::CLI11 libcli11-dev)
  endif()
endmacro()

set(CKPT_FETCHED ${PROJECT_BINARY_DIR}/fetched)
ckpt_find_build_dependencies()
if(ckpt_missing AND CKPT_FETCH_PACKAGES AND EXISTS /etc/debian_version)
  list(JOIN ckpt_missing_packages " " names)
  message(STATUS "Unpacking into the build folder, from this system's apt sources: ${names}")
  # If it fails, apt has said why, and the message below says what to install.
  execute_process(COMMAND ${CMAKE_CURRENT_LIST_DIR}/unpack-packages ${CKPT_FETCHED}
    ${ckpt_missing_packages})
  file(GLOB libraries ${CKPT_FETCHED}/usr/lib/${CMAKE_LIBRARY_ARCHITECTURE}/*.so.*)
  file(COPY ${libraries} DESTINATION ${PROJECT_BINARY_DIR}/${CKPT_BUNDLE_DIR})
  list(APPEND CMAKE_PREFIX_PATH ${CKPT_FETCHED}/usr)
  ckpt_find_build_dependencies()
endif()
if(ckpt_missing)
  ckpt_describe_missing(complaint)
  message(FATAL_ERROR "${complaint}")
endif()
