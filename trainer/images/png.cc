#include <spng.h>

#include "core/fail.h"
#include "images/decoder.h"

namespace ckpt::train {
namespace {

void check(int status) {
  if (status != 0) fail(Fault::damaged, "a broken PNG: {}", spng_strerror(status));
}

class PngDecoder final : public Decoder {
 public:
  explicit PngDecoder(std::string_view bytes) {
    check(spng_set_png_buffer(state_.get(), bytes.data(), bytes.size()));
    spng_ihdr header{};
    check(spng_get_ihdr(state_.get(), &header));
    width = header.width;
    height = header.height;
  }

  Pixels decode(Region region, double) override {
    Pixels pixels(width, height, region);
    check(spng_decode_image(state_.get(), pixels.row(0), width * height * Pixels::kBytes,
                            SPNG_FMT_RGBA8, 0));
    return pixels;
  }

 private:
  std::unique_ptr<spng_ctx, void (*)(spng_ctx*)> state_{spng_ctx_new(0), spng_ctx_free};
};

}  // namespace

std::unique_ptr<Decoder> png_decoder(std::string_view bytes) {
  return std::make_unique<PngDecoder>(bytes);
}

}  // namespace ckpt::train
