#include "data/shard.h"

#include <set>

#include "core/file.h"
#include "formats/digest.h"

namespace twinrun {

std::string content_stamp(const fs::path& path) {
  std::error_code absent;
  std::string text;
  if (fs::is_directory(path, absent)) {
    for (const fs::path& entry : std::set<fs::path>(fs::directory_iterator(path), {})) {
      if (!entry.filename().native().starts_with('.')) text.append(entry.filename()).append(content_stamp(entry));
    }
    return sha256_of_text(text);
  }
  if (!fs::is_regular_file(path, absent)) return "";
  constexpr uint64_t blocks = 256;
  constexpr uint64_t block = 1 << 16;
  const InputFile file(path, true);
  if (file.size() <= blocks * block) return sha256_of_text(file.read(0, file.size()));
  for (uint64_t i = 0; i < blocks; ++i) text += file.read((file.size() - block) * i / (blocks - 1), block);
  return sha256_of_text(text + std::to_string(file.size()));
}

}  // namespace twinrun
