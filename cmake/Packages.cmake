# The `bundled` component, which makes the tools self-contained, and CPack's packages.

get_property(tools GLOBAL PROPERTY CKPT_TOOLS)
list(TRANSFORM tools REPLACE ".+" "\"$<TARGET_FILE:\\0>\"")
list(JOIN tools " " tools)
# All but the C library. Each is copied under the name that it is loaded by, since a wheel cannot
# hold symbolic links.
string(CONFIGURE [[
  file(GET_RUNTIME_DEPENDENCIES EXECUTABLES @tools@ RESOLVED_DEPENDENCIES_VAR libraries
    PRE_EXCLUDE_REGEXES "^ld-linux" "^lib(c|m|mvec|dl|pthread|rt)\\.so")
  set(folder "@CKPT_BUNDLE_DESTINATION@")
  cmake_path(ABSOLUTE_PATH folder BASE_DIRECTORY "${CMAKE_INSTALL_PREFIX}")
  foreach(library IN LISTS libraries)
    cmake_path(GET library FILENAME name)
    file(REAL_PATH "${library}" file)
    file(INSTALL DESTINATION "${folder}" TYPE FILE RENAME "${name}" FILES "${file}")
  endforeach()
]] bundle @ONLY)
install(CODE "${bundle}" COMPONENT bundled EXCLUDE_FROM_ALL)

install(FILES LICENSE TYPE DOC RENAME copyright COMPONENT tools)
foreach(package ${ckpt_packages} libstdc++6)
  find_file(ckpt_${package}_NOTICE ${package}/copyright NO_DEFAULT_PATH
    PATHS ${CKPT_FETCHED}/usr/share/doc /usr/share/doc)
  mark_as_advanced(ckpt_${package}_NOTICE)
  if(ckpt_${package}_NOTICE)
    file(REAL_PATH ${ckpt_${package}_NOTICE} notice)
    string(REGEX REPLACE "-dev$" "" name ${package})
    install(FILES ${notice} DESTINATION ${CMAKE_INSTALL_DOCDIR}/bundled RENAME ${name}.copyright
      COMPONENT bundled EXCLUDE_FROM_ALL)
  endif()
endforeach()

set(CPACK_GENERATOR TGZ DEB)
set(CPACK_SOURCE_GENERATOR "")
set(CPACK_PROJECT_CONFIG_FILE ${CMAKE_CURRENT_LIST_DIR}/PackageContents.cmake)
set(CPACK_PACKAGE_DIRECTORY ${PROJECT_BINARY_DIR}/packages)
set(CPACK_PACKAGE_CONTACT "The ckpt authors")
set(CPACK_STRIP_FILES ON)
set(CPACK_VERBATIM_VARIABLES ON)

set(CPACK_PACKAGE_FILE_NAME ckpt-${PROJECT_VERSION}-linux-${CMAKE_SYSTEM_PROCESSOR})
set(CPACK_ARCHIVE_COMPONENT_INSTALL ON)

set(CPACK_DEB_COMPONENT_INSTALL ON)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_TOOLS_PACKAGE_NAME ckpt)
set(CPACK_DEBIAN_TOOLS_PACKAGE_SECTION science)
set(CPACK_DEBIAN_TOOLS_DESCRIPTION "They graft, blend, verify, diff, edit and pack without Python.")
set(CPACK_DEBIAN_TOOLS_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_LIBRARY_PACKAGE_NAME libckpt-dev)
set(CPACK_DEBIAN_LIBRARY_PACKAGE_SECTION libdevel)
set(CPACK_DEBIAN_LIBRARY_DESCRIPTION "The C++ library of ckpt, with its headers and CMake files.")
list(JOIN ckpt_linked_packages ", " CPACK_DEBIAN_LIBRARY_PACKAGE_DEPENDS)
include(CPack)
