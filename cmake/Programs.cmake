# Where programs and their help go, in the build folder and when installed.

include(GNUInstallDirs)

# The trainer's modules, and the libraries that a self-contained package brings for the tools. They
# are apart, since PyTorch may need a newer libstdc++ than the tools' own.
set(CKPT_MODULE_DIR lib/ckpt)
set(CKPT_BUNDLE_DIR lib/ckpt/bundled)
set(CKPT_COMPLETIONS ${PROJECT_BINARY_DIR}/completions)

function(ckpt_install_help program component)
  install(FILES ${PROJECT_SOURCE_DIR}/man/${program}.1
    DESTINATION ${CMAKE_INSTALL_MANDIR}/man1 COMPONENT ${component})
  install(FILES ${CKPT_COMPLETIONS}/${program}
    DESTINATION ${CMAKE_INSTALL_DATADIR}/bash-completion/completions COMPONENT ${component})
  install(FILES ${CKPT_COMPLETIONS}/_${program}
    DESTINATION ${CMAKE_INSTALL_DATADIR}/zsh/site-functions COMPONENT ${component})
endfunction()

# Has an executable write its own completions, and installs it with them and its man page. Further
# arguments are other targets that hold its options.
function(ckpt_add_program program component library_folder)
  # The build folder is laid out as an installation, and has the same search path. Otherwise CMake
  # pads the path with an empty entry, and libraries are loaded from the current folder.
  set_target_properties(${program} PROPERTIES BUILD_WITH_INSTALL_RPATH ON
    INSTALL_RPATH $ORIGIN/../${library_folder} INSTALL_RPATH_USE_LINK_PATH ON)

  set(bash ${CKPT_COMPLETIONS}/${program})
  set(zsh ${CKPT_COMPLETIONS}/_${program})
  file(MAKE_DIRECTORY ${CKPT_COMPLETIONS})
  add_custom_command(OUTPUT ${bash} ${zsh} DEPENDS ${program} ${ARGN} VERBATIM
    COMMAND ${program} --completions bash > ${bash}
    COMMAND ${program} --completions zsh > ${zsh}
    COMMENT "Writing the completions of ${program}")
  add_custom_target(${program}-completions ALL DEPENDS ${bash} ${zsh})
  add_dependencies(ckpt-tools ${program} ${program}-completions)

  if(CKPT_INSTALL)
    install(TARGETS ${program} COMPONENT ${component})
    ckpt_install_help(${program} ${component})
  endif()
endfunction()

# pip puts a wheel's scripts into the environment's bin/, and its data beside that.
if(SKBUILD AND PROJECT_IS_TOP_LEVEL)
  set(CMAKE_INSTALL_BINDIR ${SKBUILD_SCRIPTS_DIR})
  set(CMAKE_INSTALL_DATADIR ${SKBUILD_DATA_DIR}/share)
  set(CMAKE_INSTALL_DOCDIR ${SKBUILD_DATA_DIR}/share/doc/ckpt)
  set(CMAKE_INSTALL_MANDIR ${SKBUILD_DATA_DIR}/share/man)
  set(CKPT_BUNDLE_DESTINATION ${SKBUILD_DATA_DIR}/${CKPT_BUNDLE_DIR})
else()
  set(CKPT_BUNDLE_DESTINATION ${CKPT_BUNDLE_DIR})
endif()
