#include "detection/ports.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>

#include "core/fail.h"
#include "ops/keys.h"
#include "program/shapes.h"

namespace ckpt::train {
namespace {

constexpr std::string_view kLogits = "pred_logits";
constexpr std::string_view kBoxes = "pred_boxes";

struct Role {
  std::string_view name;
  const Port* DetectorInputs::*port;
  std::size_t dimensions;
  std::string_view form;
};

constexpr std::string_view kImagesForm = "float [batch, 3 or 1, height, width]";
constexpr std::string_view kBoxesForm = "float [batch, objects, 4]";
constexpr std::array<Role, 6> kRoles{{
    {"images", &DetectorInputs::images, 4, kImagesForm},
    {"mask", &DetectorInputs::mask, 3, "[batch, height, width]"},
    {"pixel_mask", &DetectorInputs::pixel_mask, 3, "[batch, height, width]"},
    {"boxes", &DetectorInputs::boxes, 3, kBoxesForm},
    {"labels", &DetectorInputs::labels, 2, "[batch, objects]"},
    {"valid", &DetectorInputs::valid, 2, "[batch, objects]"},
}};

bool is_fixed(const Port& port, std::size_t dimension) {
  return port.expressions[dimension].empty();
}

void require_form(bool holds, const Archive& program, const Port& port, std::string_view form) {
  if (holds) return;
  fail(Fault::usage, "{}: its {} should be {}, not {} {}", program.file, port.name, form,
       name(port.dtype), to_string(port.example));
}

const Port* find_output(const Archive& program, std::string_view name) {
  const auto port = std::ranges::find(program.outputs, name, &Port::name);
  return port == program.outputs.end() ? nullptr : &*port;
}

/// As DEIM names them: `aux_outputs.0.` gives `_aux_0`, and `enc_aux_outputs.0.` gives `_enc_0`.
std::string suffix_for(std::string prefix) {
  if (prefix.empty()) return prefix;
  prefix.pop_back();
  for (const std::string_view filler : {"_aux_outputs", "_outputs"}) {
    if (const auto at = prefix.find(filler); at != std::string::npos) {
      prefix.erase(at, filler.size());
    }
  }
  std::ranges::replace(prefix, '.', '_');
  return "_" + prefix;
}

}  // namespace

DetectorInputs::DetectorInputs(const Archive& program) : program(&program) {
  for (const Port& port : program.inputs) {
    const auto* role = std::ranges::find(kRoles, keys::last_segment(port.name), &Role::name);
    // Whatever its name, a model's first argument is the images.
    if (role == kRoles.end() && &port == &program.inputs.front()) role = kRoles.begin();
    if (role == kRoles.end() || this->*role->port != nullptr) {
      throw Error(
          Fault::usage,
          fmt::format("{}: the task has nothing for its argument {}", program.file, port.name),
          {"a detector takes images, and may take mask or pixel_mask, and boxes, labels "
           "and valid"});
    }
    require_form(port.example.size() == role->dimensions, program, port, role->form);
    this->*role->port = &port;
  }
  if (images == nullptr) fail(Fault::usage, "{}: it takes no images", program.file);
  require_form(is_floating(images->dtype) && (images->example[1] == 3 || images->example[1] == 1),
               program, *images, kImagesForm);
  if (boxes == nullptr && labels == nullptr && valid == nullptr) return;
  if (boxes == nullptr || valid == nullptr) {
    fail(Fault::usage,
         "{}: to compute its own losses it must take boxes, and valid to tell them "
         "from padding",
         program.file);
  }
  require_form(is_floating(boxes->dtype) && boxes->example[2] == 4, program, *boxes, kBoxesForm);
}

Extent DetectorInputs::least_canvas() const {
  return {is_fixed(*images, 2) ? images->example[2] : 1,
          is_fixed(*images, 3) ? images->example[3] : 1};
}

std::int64_t DetectorInputs::target_slots(std::int64_t objects) const {
  // Tracing assumes that a dynamic size is 2 or more.
  return std::max(objects, is_fixed(*boxes, 1) ? boxes->example[1] : 2);
}

void DetectorInputs::check_batch(std::int64_t size, Extent canvas, std::int64_t objects) const {
  std::vector<Shape> shapes = shapes_for_batch(*program, size);
  for (std::size_t at = 0; at < shapes.size(); ++at) {
    const Port* port = &program->inputs[at];
    Shape& shape = shapes[at];
    if (port == boxes || port == labels || port == valid) {
      shape[1] = target_slots(objects);
    } else {
      shape[shape.size() - 2] = canvas.height;
      shape.back() = canvas.width;
    }
  }
  check_shapes(*program, shapes);
}

bool has_heads(const Archive& program) { return find_output(program, kLogits) != nullptr; }

std::vector<Head> heads_of(const Archive& program) {
  if (!has_heads(program)) {
    std::vector<std::string> names;
    for (const Port& port : program.outputs) names.push_back(port.name);
    fail(Fault::usage, "{}: a detector returns a dict with {} and {}, but it returns {}",
         program.file, kLogits, kBoxes, names);
  }
  std::vector<Head> heads;
  for (const Port& logits : program.outputs) {
    if (keys::last_segment(logits.name) != kLogits) continue;
    const std::string prefix = logits.name.substr(0, logits.name.size() - kLogits.size());
    const Port* boxes = find_output(program, prefix + std::string(kBoxes));
    if (boxes == nullptr) {
      fail(Fault::usage, "{}: it returns {} without {}{}", program.file, logits.name, prefix,
           kBoxes);
    }
    const Shape& shape = logits.example;
    require_form(shape.size() == 3 && is_floating(logits.dtype), program, logits,
                 "float [batch, queries, classes]");
    require_form(boxes->example == Shape{shape[0], shape[1], 4}, program, *boxes,
                 "[batch, queries, 4]");
    heads.insert(prefix.empty() ? heads.begin() : heads.end(),
                 {logits.name, boxes->name, suffix_for(prefix), shape[2]});
  }
  return heads;
}

}  // namespace ckpt::train
