file(GLOB support_sources CONFIGURE_DEPENDS support/*.cc)
add_library(ckpt-cli STATIC ${support_sources})
set_target_properties(ckpt-cli PROPERTIES POSITION_INDEPENDENT_CODE ON)
target_include_directories(ckpt-cli PUBLIC .)
target_compile_definitions(ckpt-cli PRIVATE CKPT_VERSION="${PROJECT_VERSION}")
target_link_libraries(ckpt-cli PUBLIC ckpt fmt::fmt nlohmann_json::nlohmann_json PRIVATE CLI11::CLI11)
# Loading OpenSSL takes longer than listing a small file, and only ckpt-hash needs it.
target_link_options(ckpt-cli INTERFACE LINKER:--as-needed)

add_custom_target(ckpt-tools)
file(GLOB mains CONFIGURE_DEPENDS *.cc)
foreach(main ${mains})
  cmake_path(GET main STEM tool)
  add_executable(ckpt-${tool} ${tool}.cc)
  target_link_libraries(ckpt-${tool} PRIVATE ckpt-cli)
  # With the older kind of search path, bundled libraries find each other too, and LD_LIBRARY_PATH
  # cannot put an older libstdc++ in their place.
  target_link_options(ckpt-${tool} PRIVATE LINKER:--disable-new-dtags)
  ckpt_add_program(ckpt-${tool} tools ${CKPT_BUNDLE_DIR})
  set_property(GLOBAL APPEND PROPERTY CKPT_TOOLS ckpt-${tool})
endforeach()
if(CKPT_INSTALL)
  install(FILES ${PROJECT_SOURCE_DIR}/man/ckpt.7 DESTINATION ${CMAKE_INSTALL_MANDIR}/man7
    COMPONENT tools)
endif()
