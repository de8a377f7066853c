#include <algorithm>
#include <array>
#include <cmath>
#include <cstdio>

// libjpeg's headers need <cstdio> before them, and each other in this order.
#include <jpeglib.h>
//
#include <jerror.h>

#include "core/fail.h"
#include "images/decoder.h"

namespace ckpt::train {
namespace {

/// libjpeg lets its error handler leave by any means, and frees all in `jpeg_destroy`.
[[noreturn]] void throw_message(j_common_ptr state) {
  std::array<char, JMSG_LENGTH_MAX> text{};
  state->err->format_message(state, text.data());
  fail(Fault::damaged, "a broken JPEG: {}", text.data());
}

/// After these warnings libjpeg makes up pixels. The others are about harmless quirks.
void on_warning(j_common_ptr state, int level) {
  constexpr std::array kLosses{JWRN_JPEG_EOF, JWRN_HIT_MARKER, JWRN_HUFF_BAD_CODE,
                               JWRN_MUST_RESYNC};
  if (level < 0 && std::ranges::count(kLosses, state->err->msg_code) > 0) throw_message(state);
}

/// Inks are stored inverted, as Adobe's programs write them.
void cmyk_to_rgb(std::uint8_t* pixel, std::size_t count) {
  for (; count > 0; --count, pixel += Pixels::kBytes) {
    for (int ink = 0; ink < 3; ++ink) pixel[ink] = (pixel[ink] * pixel[3] + 127) / 255;
  }
}

class JpegDecoder final : public Decoder {
 public:
  JpegDecoder() {
    state_.err = jpeg_std_error(&errors_);
    errors_.error_exit = throw_message;
    errors_.emit_message = on_warning;
    jpeg_create_decompress(&state_);
  }
  ~JpegDecoder() override { jpeg_destroy_decompress(&state_); }

  void read_header(std::string_view bytes) {
    jpeg_mem_src(&state_, reinterpret_cast<const unsigned char*>(bytes.data()), bytes.size());
    jpeg_save_markers(&state_, JPEG_APP0 + 1, 0xFFFF);
    jpeg_read_header(&state_, TRUE);
    width = state_.image_width;
    height = state_.image_height;
    constexpr std::string_view kExif("Exif\0\0", 6);
    for (const auto* marker = state_.marker_list; marker != nullptr; marker = marker->next) {
      const std::string_view data(reinterpret_cast<const char*>(marker->data), marker->data_length);
      if (exif.empty() && data.starts_with(kExif)) exif = data.substr(kExif.size());
    }
  }

  Pixels decode(Region region, double reduction) override {
    const bool is_cmyk = state_.num_components == 4;
    state_.out_color_space = is_cmyk ? JCS_CMYK : JCS_EXT_RGBX;
    // Leaving out high frequencies is the cheapest way to shrink a photo.
    while (state_.scale_denom < DCTSIZE && state_.scale_denom * 2 <= reduction) {
      state_.scale_denom *= 2;
    }
    const double scale = state_.scale_denom;
    region = {region.x / scale, region.y / scale, region.width / scale, region.height / scale};
    jpeg_start_decompress(&state_);

    // Chroma is interpolated from a pixel's neighbours, so some are decoded beside the region.
    constexpr double kMargin = 2;
    auto left = static_cast<JDIMENSION>(std::max(0.0, region.x - kMargin));
    JDIMENSION columns = end_of(region.x + region.width + kMargin, state_.output_width) - left;
    const auto top = static_cast<JDIMENSION>(region.y);
    const JDIMENSION bottom = end_of(region.y + region.height, state_.output_height);
    jpeg_crop_scanline(&state_, &left, &columns);
    if (top > 0) jpeg_skip_scanlines(&state_, top);

    Pixels pixels(columns, bottom - top,
                  {region.x - left, region.y - top, region.width, region.height});
    for (std::size_t y = 0; y < pixels.height; ++y) {
      JSAMPROW row = pixels.row(y);
      jpeg_read_scanlines(&state_, &row, 1);
      if (is_cmyk) cmyk_to_rgb(row, columns);
    }
    return pixels;
  }

 private:
  static JDIMENSION end_of(double edge, JDIMENSION size) {
    return std::min(static_cast<JDIMENSION>(std::ceil(edge)), size);
  }

  jpeg_decompress_struct state_{};
  jpeg_error_mgr errors_{};
};

}  // namespace

std::unique_ptr<Decoder> jpeg_decoder(std::string_view bytes) {
  auto decoder = std::make_unique<JpegDecoder>();
  decoder->read_header(bytes);
  return decoder;
}

}  // namespace ckpt::train
