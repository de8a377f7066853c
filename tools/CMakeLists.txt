find_package(CLI11 2.1 REQUIRED)

file(GLOB support_sources CONFIGURE_DEPENDS support/*.cc)
add_library(ckpt-cli STATIC ${support_sources})
target_include_directories(ckpt-cli PUBLIC .)
target_compile_definitions(ckpt-cli PRIVATE CKPT_VERSION="${PROJECT_VERSION}")
target_link_libraries(ckpt-cli PUBLIC ckpt fmt::fmt nlohmann_json::nlohmann_json PRIVATE CLI11::CLI11)
# Loading OpenSSL takes longer than listing a small file, and only ckpt-hash needs it.
target_link_options(ckpt-cli INTERFACE LINKER:--as-needed)

add_custom_target(ckpt-tools)
foreach(tool convert diff edit hash ls merge verify)
  add_executable(ckpt-${tool} ${tool}.cc)
  target_link_libraries(ckpt-${tool} PRIVATE ckpt-cli)
  add_dependencies(ckpt-tools ckpt-${tool})
  install(TARGETS ckpt-${tool})
  install(FILES ${PROJECT_SOURCE_DIR}/man/ckpt-${tool}.1 DESTINATION ${CMAKE_INSTALL_MANDIR}/man1)
endforeach()
install(FILES ${PROJECT_SOURCE_DIR}/man/ckpt.7 DESTINATION ${CMAKE_INSTALL_MANDIR}/man7)
