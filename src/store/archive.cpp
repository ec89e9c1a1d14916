#include "store/archive.h"

#include <algorithm>
#include <clocale>
#include <memory>

#include <archive.h>
#include <archive_entry.h>
#include <fmt/format.h>

#include "core/text.h"
#include "store/download.h"

namespace twinrun::store {
namespace {

constexpr size_t most_entries = 100'000;
// Making a file takes far longer than reading its header. So after this many, the rest are counted first.
constexpr size_t entries_before_counting = 1000;
// An archive may expand by this factor, which stops decompression bombs. Weights hardly compress, but masks and padding
// compress a thousandfold, so a fixed size is always allowed.
constexpr uint64_t most_growth = 100;
constexpr uint64_t always_allowed = uint64_t{256} << 20;

// libarchive converts names to the encoding of the thread's locale, which is ASCII in a program that has set none.
class Utf8Locale {
 public:
  Utf8Locale() = default;
  Utf8Locale(const Utf8Locale&) = delete;
  Utf8Locale& operator=(const Utf8Locale&) = delete;
  ~Utf8Locale() { uselocale(before_); }

 private:
  static locale_t shared() {
    static const locale_t locale = newlocale(LC_CTYPE_MASK, "C.UTF-8", nullptr);
    return locale;
  }

  locale_t before_ = uselocale(shared());
};

// Unpacks one archive, and refuses entries that are unsafe or too large.
class Unpacker {
 public:
  Unpacker(const fs::path& file, const std::string& shown)
      : file_(file), shown_(shown), allowed_(std::max(always_allowed, most_growth * fs::file_size(file))) {
    // The formats are enabled one by one, because libarchive starts external programs for some others.
    for (const auto support :
         {archive_read_support_filter_gzip, archive_read_support_filter_bzip2, archive_read_support_filter_xz,
          archive_read_support_format_tar, archive_read_support_format_zip})
      support(archive_.get());
    if (archive_read_open_filename(archive_.get(), file.c_str(), block_.size()) != ARCHIVE_OK) fail_damaged();
  }

  void into(const fs::path& folder) {
    for (size_t count = 1; archive_entry* entry = next(); ++count) {
      if (count == entries_before_counting) Unpacker(file_, shown_).check_count();
      const fs::path target = folder / inside(archive_entry_pathname(entry));
      if (archive_entry_symlink(entry) != nullptr ||
          (archive_entry_filetype(entry) != AE_IFREG && archive_entry_filetype(entry) != AE_IFDIR &&
           archive_entry_hardlink(entry) == nullptr))
        fail_fetch(shown_, fmt::format("'{}' in it is a link or a device. Pack plain files, as with tar --dereference",
                                       archive_entry_pathname(entry)));
      fs::create_directories(target.parent_path());
      if (const char* twin = archive_entry_hardlink(entry)) {
        count_bytes(fs::file_size(folder / inside(twin)));
        fs::copy_file(folder / inside(twin), target, fs::copy_options::overwrite_existing);
      } else if (archive_entry_filetype(entry) == AE_IFREG) {
        write_file(target, [&](OutputFile& file) { copy_to(file); });
      } else if (archive_entry_size(entry) > 0) {
        fail_fetch(shown_, "a folder in it has content of its own");
      }
    }
  }

 private:
  void check_count() {
    for (size_t count = 1; archive_entry* entry = next(); ++count) {
      if (count > most_entries) fail_fetch(shown_, fmt::format("it holds more than {} entries", most_entries));
      count_bytes(static_cast<uint64_t>(std::max<la_int64_t>(archive_entry_size(entry), 0)));
    }
  }

  archive_entry* next() {
    archive_entry* entry = nullptr;
    const int status = archive_read_next_header(archive_.get(), &entry);
    if (status == ARCHIVE_EOF) return nullptr;
    // A name that is not in the locale's encoding is only a warning.
    if (status < ARCHIVE_WARN || archive_entry_pathname(entry) == nullptr) fail_damaged();
    return entry;
  }

  fs::path inside(const char* name) const {
    const fs::path path(name);
    if (path.is_absolute() || std::ranges::count(path, fs::path("..")) > 0)
      fail_fetch(shown_, fmt::format("'{}' in it would be written outside its folder", name));
    return path.lexically_normal();
  }

  void copy_to(OutputFile& file) {
    while (const la_ssize_t got = archive_read_data(archive_.get(), block_.data(), block_.size())) {
      if (got < 0) fail_damaged();
      count_bytes(static_cast<uint64_t>(got));
      file.write(block_.data(), static_cast<size_t>(got));
    }
  }

  void count_bytes(uint64_t count) {
    written_ += count;
    if (written_ > allowed_)
      fail_fetch(shown_, fmt::format("it expands to more than {}, the limit for an archive of its size. If that is "
                                     "meant, unpack it yourself",
                                     bytes_text(allowed_)));
  }

  [[noreturn]] void fail_damaged() const {
    const char* reason = archive_error_string(archive_.get());
    fail_fetch(shown_,
               fmt::format("it is not a whole tar or zip archive: {}", reason != nullptr ? reason : "it is damaged"));
  }

  const fs::path& file_;
  const std::string& shown_;
  uint64_t allowed_;
  uint64_t written_ = 0;
  std::vector<char> block_ = std::vector<char>(1 << 18);
  std::shared_ptr<archive> archive_{archive_read_new(), archive_read_free};
};

}  // namespace

std::string archive_extension(const std::string& name) {
  for (const char* extension : {".tar.gz", ".tgz", ".tar.bz2", ".tar.xz", ".tar", ".zip"}) {
    if (lowercase(name).ends_with(extension)) return extension;
  }
  return "";
}

void unpack(const fs::path& archive, const fs::path& folder, const std::string& shown) {
  try {
    const Utf8Locale names_in_utf8;
    Unpacker(archive, shown).into(folder);
  } catch (const fs::filesystem_error& error) {
    fail_fetch(shown, fmt::format("'{}' in it cannot be unpacked: {}",
                                  error.path1().lexically_relative(folder).string(), error.code().message()));
  }
}

}  // namespace twinrun::store
