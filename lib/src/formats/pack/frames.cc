#include "formats/pack/frames.h"

// For ZSTD_c_literalCompressionMode, which the shared library takes too.
#define ZSTD_STATIC_LINKING_ONLY
#include <zstd.h>
#include <zstd_errors.h>

#include <array>
#include <new>

#include "core/bytes.h"
#include "core/fail.h"

namespace ckpt::ckz {
namespace {

std::size_t checked(std::size_t result) {
  if (ZSTD_isError(result) != 0) fail(Fault::io, "zstd failed: {}", ZSTD_getErrorName(result));
  return result;
}

template <auto kCreate, auto kFree>
auto* this_threads_context() {
  using Context = std::remove_pointer_t<decltype(kCreate())>;
  thread_local const std::unique_ptr<Context, decltype(kFree)> context(kCreate(), kFree);
  if (!context) throw std::bad_alloc();
  return context.get();
}

}  // namespace

std::optional<std::size_t> compress(Bytes bytes, Effort effort, Buffer out) {
  // The lowest level all but skips the search, and would skip Huffman coding too unless told.
  const std::array levels{ZSTD_minCLevel(), 1, 3};
  ZSTD_CCtx* context = this_threads_context<ZSTD_createCCtx, ZSTD_freeCCtx>();
  checked(ZSTD_CCtx_reset(context, ZSTD_reset_session_only));
  checked(ZSTD_CCtx_setParameter(context, ZSTD_c_compressionLevel,
                                 levels.at(static_cast<std::size_t>(effort))));
  checked(ZSTD_CCtx_setParameter(context, ZSTD_c_literalCompressionMode, ZSTD_ps_enable));
  checked(ZSTD_CCtx_setParameter(context, ZSTD_c_contentSizeFlag, 0));
  const std::size_t size =
      ZSTD_compress2(context, out.data(), out.size(), bytes.data(), bytes.size());
  if (ZSTD_getErrorCode(size) == ZSTD_error_dstSize_tooSmall) return std::nullopt;
  return checked(size);
}

bool decompress(Bytes& in, Buffer out) {
  // The library would also take skippable frames, and those of its formats before 1.0.
  if (in.size() < sizeof(std::uint32_t) || load<std::uint32_t>(in.data()) != ZSTD_MAGICNUMBER) {
    return false;
  }
  const std::size_t size = ZSTD_findFrameCompressedSize(in.data(), in.size());
  if (ZSTD_isError(size) != 0) return false;
  const Bytes frame = in.first(size);
  in = in.subspan(size);
  return ZSTD_decompressDCtx(this_threads_context<ZSTD_createDCtx, ZSTD_freeDCtx>(), out.data(),
                             out.size(), frame.data(), frame.size()) == out.size();
}

}  // namespace ckpt::ckz
