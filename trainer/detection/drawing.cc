#include "detection/drawing.h"

#include <spng.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdlib>
#include <memory>

#include "ckpt/text.h"
#include "core/fail.h"

namespace ckpt::train {
namespace {

constexpr double kLongerSide = 960;
/// The width of a line, and of a letter's stroke.
constexpr int kDot = 2;
constexpr int kGlyphColumns = 3;
constexpr int kGlyphRows = 5;
constexpr int kAdvance = (kGlyphColumns + 1) * kDot;
constexpr int kLineHeight = (kGlyphRows + 2) * kDot;

/// An octal digit for each row, from the top. Other characters are blank.
constexpr std::string_view kLetters = "0123456789abcdefghijklmnopqrstuvwxyz.-_";
constexpr std::array<std::uint16_t, kLetters.size()> kGlyphs{
    075557, 026227, 071747, 071717, 055711, 074717, 074757, 071122, 075757, 075717,
    025755, 065656, 034443, 065556, 074647, 074644, 034553, 055755, 072227, 011152,
    055655, 044447, 057755, 065555, 025552, 065644, 025563, 065655, 034216, 072222,
    055557, 055552, 055775, 055255, 055222, 071247, 000002, 000700, 000007};

void check(int status) {
  if (status != 0) fail(Fault::io, "cannot encode a PNG: {}", spng_strerror(status));
}

/// A copy of an image, at a size for viewing, to draw labelled boxes on.
class Sketch {
 public:
  explicit Sketch(ImageFile& image);

  /// `box` is in the image's own pixels. Each `kind` has its colour.
  void draw(const Box& box, std::string_view caption, std::size_t kind);
  std::string png() const;

 private:
  using Colour = std::array<std::uint8_t, 3>;

  void fill(int left, int top, int width, int height, Colour colour);
  void write(int left, int top, std::string_view text, Colour background);

  double scale_;
  int width_;
  int height_;
  std::vector<Colour> pixels_;
};

Sketch::Sketch(ImageFile& image)
    : scale_(kLongerSide / std::max(image.width(), image.height())),
      width_(std::max(1L, std::lround(image.width() * scale_))),
      height_(std::max(1L, std::lround(image.height() * scale_))),
      pixels_(width_ * height_) {
  std::vector<float> levels(pixels_.size() * 3);
  image.render(image.whole(), Rendering({.mean = {0}, .std = {1.0 / 255}}, 3),
               {levels.data(), width_, height_, 3, 3 * width_, 1});
  for (std::size_t at = 0; at < levels.size(); ++at) {
    pixels_[at / 3][at % 3] = static_cast<std::uint8_t>(std::lrint(levels[at]));
  }
}

void Sketch::draw(const Box& box, std::string_view caption, std::size_t kind) {
  constexpr std::array<Colour, 7> kColours{{{0, 255, 0},
                                            {255, 0, 255},
                                            {0, 255, 255},
                                            {255, 255, 0},
                                            {255, 140, 0},
                                            {130, 160, 255},
                                            {255, 110, 110}}};
  const Colour colour = kColours[kind % kColours.size()];
  const auto place = [&](double position, int size) {
    return static_cast<int>(std::max(0.0, std::min<double>(position * scale_, size - kDot)));
  };
  const int left = place(box.x, width_);
  const int top = place(box.y, height_);
  const int right = place(box.x + box.width, width_);
  const int bottom = place(box.y + box.height, height_);
  for (const int y : {top, bottom}) fill(left, y, right - left + kDot, kDot, colour);
  for (const int x : {left, right}) fill(x, top, kDot, bottom - top, colour);
  write(left, std::max(0, top - kLineHeight), lower_case(std::string(caption)), colour);
}

void Sketch::fill(int left, int top, int width, int height, Colour colour) {
  for (int y = top; y < std::min(top + height, height_); ++y) {
    for (int x = left; x < std::min(left + width, width_); ++x) pixels_[y * width_ + x] = colour;
  }
}

void Sketch::write(int left, int top, std::string_view text, Colour background) {
  text = text.substr(0, width_ / kAdvance);
  const int length = static_cast<int>(text.size()) * kAdvance + kDot;
  left = std::max(0, std::min(left, width_ - length));
  fill(left, top, length, kLineHeight, background);
  for (const char letter : text) {
    const std::size_t index = kLetters.find(letter);
    const unsigned glyph = index == std::string_view::npos ? 0 : kGlyphs[index];
    for (int bit = 0; bit < kGlyphRows * kGlyphColumns; ++bit) {
      if (((glyph >> bit) & 1) == 0) continue;
      fill(left + (kGlyphColumns - bit % kGlyphColumns) * kDot,
           top + (kGlyphRows - bit / kGlyphColumns) * kDot, kDot, kDot, {0, 0, 0});
    }
    left += kAdvance;
  }
}

std::string Sketch::png() const {
  const std::unique_ptr<spng_ctx, void (*)(spng_ctx*)> encoder(spng_ctx_new(SPNG_CTX_ENCODER),
                                                               spng_ctx_free);
  spng_ihdr header{static_cast<std::uint32_t>(width_), static_cast<std::uint32_t>(height_), 8,
                   SPNG_COLOR_TYPE_TRUECOLOR};
  check(spng_set_option(encoder.get(), SPNG_ENCODE_TO_BUFFER, 1));
  check(spng_set_option(encoder.get(), SPNG_IMG_COMPRESSION_LEVEL, 1));
  check(spng_set_ihdr(encoder.get(), &header));
  check(spng_encode_image(encoder.get(), pixels_.data(), pixels_.size() * sizeof(Colour),
                          SPNG_FMT_PNG, SPNG_ENCODE_FINALIZE));
  std::size_t size = 0;
  int status = 0;
  const std::unique_ptr<void, void (*)(void*)> bytes(
      spng_get_png_buffer(encoder.get(), &size, &status), std::free);
  check(status);
  return {static_cast<const char*>(bytes.get()), size};
}

}  // namespace

std::string drawing(ImageFile& image, const Coco& coco, std::span<const Detection> detections,
                    double least_score) {
  Sketch sketch(image);
  // The best last, so that it lies on top.
  for (auto found = detections.rbegin(); found != detections.rend(); ++found) {
    if (found->score < least_score) continue;
    const Category& category = coco.categories[found->category];
    const std::string name = category.name.empty() ? as_json(category.id) : category.name;
    sketch.draw(found->box(), fmt::format("{} {:.2f}", name, found->score), found->category);
  }
  return sketch.png();
}

}  // namespace ckpt::train
