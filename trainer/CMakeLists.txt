find_package(JPEG REQUIRED)
find_package(PkgConfig REQUIRED)
pkg_check_modules(spng REQUIRED IMPORTED_TARGET spng)
pkg_check_modules(yaml REQUIRED IMPORTED_TARGET yaml-cpp)

set(CMAKE_POSITION_INDEPENDENT_CODE ON)

# What needs no LibTorch, and so compiles and is tested quickly.
add_library(ckpt-train-core STATIC
  fingerprint.cc metrics.cc
  config/config.cc config/document.cc config/fields.cc
  data/class_folders.cc data/sampler.cc
  distributed/launcher.cc distributed/sockets.cc
  images/crops.cc images/image_file.cc images/jpeg.cc images/png.cc images/resample.cc
  optim/schedule.cc
  program/archive.cc program/arithmetic.cc program/expression.cc program/graph_json.cc
  program/shapes.cc
  run/events.cc run/folder.cc run/identity.cc run/python_run.cc run/reporter.cc
  run/saved_run_reader.cc run/saved_run_writer.cc run/weight_sets.cc)
target_include_directories(ckpt-train-core PUBLIC . ${PROJECT_SOURCE_DIR}/lib/src)
target_link_libraries(ckpt-train-core PUBLIC ckpt-cli
  PRIVATE JPEG::JPEG ckpt::isal PkgConfig::spng PkgConfig::yaml)

add_library(ckpt-train-torch STATIC
  device.cc evaluate.cc loop.cc model.cc profile.cc rank.cc session.cc step.cc
  data/loader.cc
  distributed/group.cc distributed/replicas.cc
  optim/ema.cc optim/optimizer.cc
  program/block.cc program/operand.cc program/operators.cc program/program.cc
  run/given_weights.cc run/saver.cc run/start.cc run/state.cc
  tasks/classification.cc tasks/loss.cc tasks/own_losses.cc tasks/task.cc)
target_link_libraries(ckpt-train-torch PUBLIC ckpt-train-core ckpt::torch ${CMAKE_DL_LIBS})
# LibTorch's include folder may have an fmt of its own, which is not the one that is linked.
set(distributed USE_DISTRIBUTED USE_C10D_GLOO USE_RPC USE_TENSORPIPE)
target_compile_definitions(ckpt-train-torch PUBLIC FMT_HEADER_ONLY
  PRIVATE ${distributed} CKPT_CUDA_MODULE="libckpt-train-cuda.so")
foreach(header algorithm.h common/error.h context.h rendezvous/store.h transport/device.h)
  file(CONFIGURE OUTPUT stand-ins/gloo/${header}
    CONTENT "#include \"distributed/gloo_declarations.h\"\n")
endforeach()
target_include_directories(ckpt-train-torch PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/stand-ins)

add_subdirectory(detection)

cmake_path(GET LibTorch_CPU_LIBRARY PARENT_PATH torch_folder)
add_library(ckpt-train-module MODULE command_line.cc)
target_link_libraries(ckpt-train-module PRIVATE ckpt-train-torch)
# Our copies of inline functions must not stand in for LibTorch's.
target_link_options(ckpt-train-module PRIVATE LINKER:--no-undefined LINKER:--exclude-libs,ALL)
set_target_properties(ckpt-train-module PROPERTIES OUTPUT_NAME ckpt-train)
set(modules ckpt-train-module)

add_executable(ckpt-train main.cc)
target_link_libraries(ckpt-train PRIVATE ${CMAKE_DL_LIBS})

if(TARGET LibTorch::cuda)
  add_library(ckpt-train-cuda MODULE cuda/cuda.cc)
  target_include_directories(ckpt-train-cuda PRIVATE .)
  target_compile_definitions(ckpt-train-cuda PRIVATE ${distributed} USE_C10D_NCCL FMT_HEADER_ONLY)
  # The CUDA runtime and NCCL are the ones that LibTorch itself loads.
  target_link_libraries(ckpt-train-cuda PRIVATE LibTorch::cuda)
  list(APPEND modules ckpt-train-cuda)
endif()

set_target_properties(${modules} PROPERTIES
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/${CKPT_MODULE_DIR}
  BUILD_WITH_INSTALL_RPATH ON INSTALL_RPATH_USE_LINK_PATH ON INSTALL_RPATH "$ORIGIN;${torch_folder}")
add_dependencies(ckpt-train ${modules})
ckpt_add_program(ckpt-train trainer ${CKPT_MODULE_DIR} ckpt-train-module)

configure_file(export/ckpt_export.py ${PROJECT_BINARY_DIR}/bin/ckpt-export @ONLY)
configure_file(export/completions.bash ${CKPT_COMPLETIONS}/ckpt-export COPYONLY)
configure_file(export/completions.zsh ${CKPT_COMPLETIONS}/_ckpt-export COPYONLY)

if(CKPT_INSTALL)
  install(TARGETS ${modules} DESTINATION ${CKPT_MODULE_DIR} COMPONENT trainer)
  install(PROGRAMS ${PROJECT_BINARY_DIR}/bin/ckpt-export TYPE BIN COMPONENT trainer)
  ckpt_install_help(ckpt-export trainer)
endif()
