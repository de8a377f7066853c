find_package(simdjson 3 REQUIRED)

# These two stand apart from the trainer, so that the tests can load them into Python.
add_library(ckpt-train-coco STATIC
  assignment.cc coco.cc coco_figures.cc coco_matching.cc coco_records.cc json_lists.cc
  predictions.cc)
target_include_directories(ckpt-train-coco PUBLIC .. ${PROJECT_SOURCE_DIR}/lib/src)
target_link_libraries(ckpt-train-coco PUBLIC ckpt
  PRIVATE fmt::fmt nlohmann_json::nlohmann_json simdjson::simdjson)

add_library(ckpt-train-set-loss STATIC compare_boxes.cc set_loss.cc set_matching.cc)
target_compile_definitions(ckpt-train-set-loss PUBLIC FMT_HEADER_ONLY)
target_link_libraries(ckpt-train-set-loss PUBLIC ckpt-train-coco LibTorch::cpu)
set_target_properties(ckpt-train-coco ckpt-train-set-loss PROPERTIES POSITION_INDEPENDENT_CODE ON)

target_sources(ckpt-train-core PRIVATE drawing.cc framing.cc image_set.cc labels.cc ports.cc)
target_link_libraries(ckpt-train-core PRIVATE ckpt-train-coco)
target_sources(ckpt-train-torch PRIVATE dataset.cc evaluation.cc task.cc)
target_link_libraries(ckpt-train-torch PRIVATE ckpt-train-set-loss)
