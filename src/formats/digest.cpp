#include "formats/digest.h"

#include <algorithm>
#include <array>
#include <memory>

#include <fmt/ranges.h>
#include <openssl/evp.h>

#include "core/fail.h"
#include "core/text.h"

namespace twinrun {
namespace {

class Hasher {
 public:
  explicit Hasher(const EVP_MD* kind = EVP_sha256()) : context_(EVP_MD_CTX_new(), EVP_MD_CTX_free) {
    if (EVP_DigestInit(context_.get(), kind) != 1) fail_runtime("OpenSSL has no {}", EVP_MD_get0_name(kind));
  }
  void add(const void* data, size_t count) { EVP_DigestUpdate(context_.get(), data, count); }
  void add(std::string_view text) { add(text.data(), text.size()); }
  void add(const InputFile& file) {
    std::vector<char> block(1 << 18);
    for (uint64_t offset = 0; offset < file.size(); offset += block.size()) {
      const size_t count = std::min<uint64_t>(block.size(), file.size() - offset);
      file.read(offset, block.data(), count);
      add(block.data(), count);
    }
  }
  std::string finish() {
    std::array<unsigned char, EVP_MAX_MD_SIZE> digest{};
    unsigned size = 0;
    EVP_DigestFinal(context_.get(), digest.data(), &size);
    return fmt::format("{:02x}", fmt::join(std::span(digest).first(size), ""));
  }

 private:
  std::shared_ptr<EVP_MD_CTX> context_;
};

}  // namespace

std::string sha256(const fs::path& path) {
  Hasher hasher;
  hasher.add(InputFile(path, true));
  return hasher.finish();
}

std::string sha256_of_text(std::string_view text) {
  Hasher hasher;
  hasher.add(text);
  return hasher.finish();
}

std::string git_sha1(const fs::path& path) {
  const InputFile file(path, true);
  Hasher hasher(EVP_sha1());
  hasher.add(fmt::format("blob {}{}", file.size(), '\0'));
  hasher.add(file);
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
  return sha256_of_text(join(digests, ""));
}

std::string encode_base64(std::string_view bytes) {
  constexpr size_t block = 3 << 20;
  std::string text((bytes.size() + 2) / 3 * 4, '\0');
  for (size_t at = 0; at < bytes.size(); at += block)
    EVP_EncodeBlock(reinterpret_cast<unsigned char*>(text.data()) + at / 3 * 4,
                    reinterpret_cast<const unsigned char*>(bytes.data()) + at,
                    static_cast<int>(std::min(block, bytes.size() - at)));
  return text;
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
