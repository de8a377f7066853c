#include <openssl/evp.h>

#include "core/fail.h"
#include "kernels/hasher.h"

namespace ckpt {
namespace {

void check(int status) {
  if (status != 1) fail(Fault::unsupported, "OpenSSL cannot compute SHA-256");
}

class Sha256 final : public Hasher {
 public:
  Sha256() { check(context_ ? EVP_DigestInit_ex2(context_.get(), EVP_sha256(), nullptr) : 0); }

  void update(Bytes bytes) override {
    check(EVP_DigestUpdate(context_.get(), bytes.data(), bytes.size()));
  }

  Digest finish() override {
    Digest digest{.size = 32};
    check(EVP_DigestFinal_ex(context_.get(), reinterpret_cast<unsigned char*>(digest.data.data()),
                             nullptr));
    check(EVP_DigestInit_ex2(context_.get(), nullptr, nullptr));
    return digest;
  }

 private:
  std::unique_ptr<EVP_MD_CTX, decltype(&EVP_MD_CTX_free)> context_{EVP_MD_CTX_new(),
                                                                   EVP_MD_CTX_free};
};

}  // namespace

std::unique_ptr<Hasher> sha256_hasher() { return std::make_unique<Sha256>(); }

}  // namespace ckpt
