#include "core/text_file.h"

#include <algorithm>
#include <cstdint>
#include <memory>

#include <iconv.h>

#include "core/fail.h"
#include "core/text.h"

namespace twinrun {
namespace {

// A file with a zero byte among this many first bytes is not text.
constexpr size_t binary_check_bytes = 4096;

// `bytes` starts with a byte-order mark, and so does the result.
std::string utf16_to_utf8(std::string& bytes, const fs::path& path) {
  iconv_t opened = iconv_open("UTF-8", bytes.starts_with("\xfe\xff") ? "UTF-16BE" : "UTF-16LE");
  if (reinterpret_cast<intptr_t>(opened) == -1)
    fail_input("cannot convert {} from UTF-16: {}. Save it as UTF-8", path.string(), system_reason());
  const std::shared_ptr<void> converter(opened, iconv_close);

  // An odd last byte is ignored. It is usually a newline that a tool appended without knowing the encoding.
  size_t in_left = bytes.size() / 2 * 2;
  // Two bytes of UTF-16 never need more than three of UTF-8.
  size_t out_left = in_left / 2 * 3;
  std::string text(out_left, '\0');
  char* in = bytes.data();
  char* out = text.data();
  if (iconv(converter.get(), &in, &in_left, &out, &out_left) == SIZE_MAX) {
    fail_input(
        "{} has half of a UTF-16 surrogate pair at byte {}, where a whole character was expected. It is cut short or "
        "damaged; save it again, as UTF-8",
        path.string(), in - bytes.data());
  }
  text.resize(text.size() - out_left);
  return text;
}

}  // namespace

std::string read_text(const fs::path& path, size_t spare) {
  const InputFile file(path);
  std::string text;
  text.reserve(file.size() + spare);
  text.resize(file.size());
  file.read(0, text.data(), text.size());
  if (text.starts_with("\xff\xfe") || text.starts_with("\xfe\xff")) text = utf16_to_utf8(text, path);
  while (text.starts_with("\xef\xbb\xbf")) text.erase(0, 3);
  if (std::string_view(text).substr(0, binary_check_bytes).find('\0') != std::string::npos)
    fail_input("{} is binary, or UTF-16 without a byte-order mark; text was expected. Save it as UTF-8", path.string());
  text.reserve(text.size() + spare);
  return text;
}

std::string_view trimmed(std::string_view text) {
  constexpr std::string_view blanks = " \t\r\n\f\x1a";
  text.remove_prefix(std::min(text.find_first_not_of(blanks), text.size()));
  return text.substr(0, text.find_last_not_of(blanks) + 1);
}

std::string with_plain_spaces(std::string text) {
  for (size_t at = 0; (at = text.find("\xc2\xa0", at)) != text.npos;) text.replace(at, 2, " ");
  return text;
}

std::vector<Line> read_lines(const fs::path& path) {
  const std::string text = read_text(path);
  std::vector<Line> lines;
  for (size_t start = 0, number = 1; start < text.size(); ++number) {
    const size_t end = std::min(text.find_first_of("\r\n", start), text.size());
    const std::string line = with_plain_spaces(text.substr(start, end - start));
    if (!trimmed(line).empty()) {
      // A leading tab is an empty cell.
      const size_t first = line.find_first_not_of(' ');
      lines.push_back({number, (line[first] == '\t' ? "\t" : "") + std::string(trimmed(line))});
    }
    start = end + (text.compare(end, 2, "\r\n") == 0 ? 2 : 1);
  }
  return lines;
}

std::vector<fs::path> files_in(const fs::path& folder, const std::vector<std::string>& extensions) {
  std::error_code error;
  fs::directory_iterator entries(folder, error);
  if (error) fail_input("cannot read the folder {}: {}", folder.string(), error.message());
  std::vector<fs::path> files;
  for (const fs::directory_entry& entry : entries) {
    if (!entry.path().filename().native().starts_with('.') && !entry.is_directory(error) &&
        std::ranges::count(extensions, extension_of(entry.path())) > 0)
      files.push_back(entry.path());
  }
  std::ranges::sort(files, [](const fs::path& a, const fs::path& b) { return natural_less(a.native(), b.native()); });
  return files;
}

}  // namespace twinrun
