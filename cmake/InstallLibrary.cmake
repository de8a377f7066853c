# The `library` component: the static libraries, their headers, and the files for find_package.

include(CMakePackageConfigHelpers)
set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/ckpt)

function(ckpt_install_library target source_folder component)
  install(TARGETS ${target} EXPORT ${target}-targets COMPONENT ${component}
    INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
  install(DIRECTORY ${source_folder}/include/ckpt TYPE INCLUDE COMPONENT ${component})
  install(EXPORT ${target}-targets NAMESPACE ckpt:: DESTINATION ${package_folder}
    COMPONENT ${component})
endfunction()

ckpt_install_library(ckpt lib library)
write_basic_package_version_file(ckptConfigVersion.cmake COMPATIBILITY SameMinorVersion)
install(FILES cmake/ckptConfig.cmake cmake/ckptDependencies.cmake
  ${PROJECT_BINARY_DIR}/ckptConfigVersion.cmake DESTINATION ${package_folder} COMPONENT library)

# It suits one version of PyTorch only, as the trainer does.
if(TARGET ckpt-torch)
  ckpt_install_library(ckpt-torch lib/torch torch)
  install(FILES cmake/FindLibTorch.cmake DESTINATION ${package_folder} COMPONENT torch)
endif()
