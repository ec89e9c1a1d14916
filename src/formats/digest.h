// Hashes and base64.
#pragma once

#include <optional>

#include "core/file.h"
#include "twinrun/tensor.h"

namespace twinrun {

// SHA-256, in hexadecimal.
std::string sha256(const fs::path& path);
// Hashes the tensors' types, shapes and bytes. Their names and their order do not matter.
std::string sha256(const Tensors& tensors);

std::string sha256_of_text(std::string_view text);
// The hash that git gives to the file's content as a blob.
std::string git_sha1(const fs::path& path);

std::string encode_base64(std::string_view bytes);
std::optional<std::string> decode_base64(std::string_view text);

}  // namespace twinrun
