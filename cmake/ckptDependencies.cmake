# Finds the libraries that ckpt needs, both for its own build and for find_package(ckpt).

# Notes what was looked for in `ckpt_packages`, and what was not found in `ckpt_missing_packages`
# and `ckpt_missing`.
macro(ckpt_note_dependency target title debian_package)
  list(APPEND ckpt_packages ${debian_package})
  if(NOT TARGET ${target})
    list(APPEND ckpt_missing "${title}")
    list(APPEND ckpt_missing_packages ${debian_package})
  endif()
endmacro()

macro(ckpt_find_package name version target debian_package)
  if(NOT TARGET ${target})
    find_package(${name} ${version} QUIET ${ARGN})
  endif()
  ckpt_note_dependency(${target} "${name} ${version} or later" ${debian_package})
endmacro()

# For those whose Debian packages have no CMake files. It defines ckpt::NAME.
macro(ckpt_find_library name header debian_package)
  find_path(ckpt_${name}_INCLUDE_DIR ${header})
  find_library(ckpt_${name}_LIBRARY ${name})
  if(ckpt_${name}_INCLUDE_DIR AND ckpt_${name}_LIBRARY AND NOT TARGET ckpt::${name})
    add_library(ckpt::${name} UNKNOWN IMPORTED)
    set_target_properties(ckpt::${name} PROPERTIES IMPORTED_LOCATION "${ckpt_${name}_LIBRARY}"
      INTERFACE_INCLUDE_DIRECTORIES "${ckpt_${name}_INCLUDE_DIR}")
  endif()
  ckpt_note_dependency(ckpt::${name} ${name} ${debian_package})
endmacro()

# What a program that uses the library is linked with.
macro(ckpt_find_linked_dependencies)
  set(ckpt_packages "")
  set(ckpt_missing "")
  set(ckpt_missing_packages "")
  find_package(Threads REQUIRED)
  ckpt_find_package(fmt 9 fmt::fmt libfmt-dev)
  ckpt_find_package(OpenSSL 3 OpenSSL::Crypto libssl-dev COMPONENTS Crypto)
  ckpt_find_package(ZLIB 1.2 ZLIB::ZLIB zlib1g-dev)
  ckpt_find_library(isal isa-l/crc.h libisal-dev)
  ckpt_find_library(re2 re2/re2.h libre2-dev)
  ckpt_find_library(xxhash xxhash.h libxxhash-dev)
  ckpt_find_library(zstd zstd.h libzstd-dev)
endmacro()

function(ckpt_describe_missing result)
  list(JOIN ckpt_missing ", " titles)
  list(JOIN ckpt_missing_packages " " packages)
  set(${result} "ckpt needs the headers and libraries of: ${titles}. On Debian or Ubuntu, run
  sudo apt-get install ${packages}
Elsewhere, install their development packages, or name their prefix in CMAKE_PREFIX_PATH."
    PARENT_SCOPE)
endfunction()
