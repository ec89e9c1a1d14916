#include "formats/digest.h"

#include <algorithm>
#include <array>
#include <memory>

#include <openssl/evp.h>

#include "core/fail.h"
#include "core/text.h"

namespace twinrun {
namespace {

class Hasher {
 public:
  Hasher() : context_(EVP_MD_CTX_new(), EVP_MD_CTX_free) {
    if (EVP_DigestInit(context_.get(), EVP_sha256()) != 1) fail_runtime("OpenSSL has no SHA-256");
  }
  void add(const void* data, size_t count) { EVP_DigestUpdate(context_.get(), data, count); }
  void add(std::string_view text) { add(text.data(), text.size()); }
  std::string finish() {
    std::array<unsigned char, 32> digest{};
    EVP_DigestFinal(context_.get(), digest.data(), nullptr);
    std::string text;
    for (const unsigned char byte : digest) text += fmt::format("{:02x}", byte);
    return text;
  }

 private:
  std::shared_ptr<EVP_MD_CTX> context_;
};

}  // namespace

std::string sha256(const fs::path& path) {
  const InputFile file(path);
  Hasher hasher;
  std::vector<char> block(1 << 18);
  for (uint64_t offset = 0; offset < file.size(); offset += block.size()) {
    const size_t count = std::min<uint64_t>(block.size(), file.size() - offset);
    file.read(offset, block.data(), count);
    hasher.add(block.data(), count);
  }
  return hasher.finish();
}

std::string sha256(const Tensors& tensors) {
  std::vector<std::string> digests;
  for (const NamedTensor& named : tensors) {
    Hasher hasher;
    hasher.add(type_text(named.tensor));
    hasher.add(named.tensor.data(), named.tensor.nbytes());
    digests.push_back(hasher.finish());
  }
  std::ranges::sort(digests);
  Hasher hasher;
  hasher.add(join(digests, ""));
  return hasher.finish();
}

std::optional<std::string> decode_base64(std::string_view text) {
  const std::shared_ptr<EVP_ENCODE_CTX> context(EVP_ENCODE_CTX_new(), EVP_ENCODE_CTX_free);
  EVP_DecodeInit(context.get());
  constexpr size_t block = 1 << 24;  // OpenSSL counts in int.
  std::string bytes(text.size() / 4 * 3 + 80, '\0');
  auto* out = reinterpret_cast<unsigned char*>(bytes.data());
  size_t size = 0;
  int count = 0;
  for (size_t at = 0; at < text.size(); at += block) {
    const auto* in = reinterpret_cast<const unsigned char*>(text.data()) + at;
    if (EVP_DecodeUpdate(context.get(), out + size, &count, in, static_cast<int>(std::min(block, text.size() - at))) <
        0) {
      return std::nullopt;
    }
    size += static_cast<size_t>(count);
  }
  if (EVP_DecodeFinal(context.get(), out + size, &count) < 0) return std::nullopt;
  bytes.resize(size + static_cast<size_t>(count));
  return bytes;
}

}  // namespace twinrun
