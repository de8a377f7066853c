cmake_minimum_required(VERSION 3.25)
project(graft LANGUAGES CXX)

# With CKPT_URL and CKPT_COMMIT, ckpt is compiled here. Otherwise it must be installed.
if(CKPT_URL)
  include(FetchContent)
  FetchContent_Declare(ckpt GIT_REPOSITORY ${CKPT_URL} GIT_TAG ${CKPT_COMMIT})
  FetchContent_MakeAvailable(ckpt)
else()
  find_package(ckpt REQUIRED)
endif()

add_executable(graft graft.cc)
target_link_libraries(graft PRIVATE ckpt::ckpt)
