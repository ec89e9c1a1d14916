#include "core/namesakes.h"

#include <algorithm>

namespace twinrun {
namespace {

// The name comes first. A folder's path may end in a slash, which is no part.
std::vector<std::filesystem::path> parts_from_the_end(const std::filesystem::path& file) {
  const std::filesystem::path plain = file.lexically_normal();
  std::vector<std::filesystem::path> parts(plain.begin(), plain.end());
  std::erase(parts, std::filesystem::path());
  std::ranges::reverse(parts);
  return parts;
}

}  // namespace

std::string distinct_name(const std::filesystem::path& file, const std::vector<std::filesystem::path>& others) {
  const auto parts = parts_from_the_end(file);
  size_t count = 1;
  for (const std::filesystem::path& other : others) {
    if (const auto theirs = parts_from_the_end(other); theirs != parts)
      count = std::max(count, static_cast<size_t>(std::ranges::mismatch(parts, theirs).in1 - parts.begin()) + 1);
  }
  std::filesystem::path name;
  for (size_t i = std::min(count, parts.size()); i > 0; --i) name /= parts[i - 1];
  return name;
}

}  // namespace twinrun
