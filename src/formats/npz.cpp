// Reads and writes .npz with libzip. libarchive cannot take its place, because it alters the names of members, which
// are tensor names here: it needs a UTF-8 locale for names beyond ASCII, normalises those, and turns backslashes into
// slashes.
#include <array>
#include <deque>
#include <memory>

#include <zip.h>

#include "core/fail.h"
#include "formats/npy.h"

namespace twinrun {
namespace {

using Archive = std::unique_ptr<zip_t, decltype(&zip_discard)>;

Archive open_archive(const fs::path& path, int flags) {
  int code = 0;
  Archive archive(zip_open(path.c_str(), flags, &code), zip_discard);
  if (!archive) {
    zip_error_t error;
    zip_error_init_with_code(&error, code);
    const std::string reason = zip_error_strerror(&error);
    zip_error_fini(&error);
    fail_input("cannot open {} as an .npz: {}. It should be a whole file from np.savez", path.string(), reason);
  }
  return archive;
}

void read_member(zip_t* archive, const zip_stat_t& member, const std::string& source,
                 const std::function<void(const ReadBytes&)>& take) {
  const std::unique_ptr<zip_file_t, decltype(&zip_fclose)> file(zip_fopen_index(archive, member.index, 0), zip_fclose);
  if (!file) fail_input("cannot read {}: {}", source, zip_strerror(archive));
  const auto read = [&](void* out, size_t count) {
    if (zip_fread(file.get(), out, count) != static_cast<zip_int64_t>(count)) {
      fail_input("{} is cut short or damaged: {}", source, zip_file_strerror(file.get()));
    }
  };
  take(read);
  // libzip checks the CRC only when a read reaches the end of the member.
  char extra = 0;
  if (zip_fread(file.get(), &extra, 1) != 0) fail_input("{} is damaged: {}", source, zip_file_strerror(file.get()));
}

}  // namespace

void for_each_npz_member(const fs::path& path,
                         const std::function<void(const std::string& name, const ReadBytes&, uint64_t size)>& take) {
  if (InputFile(path).size() == 0) fail_input("{} is empty; an .npz from np.savez was expected", path.string());
  const Archive archive = open_archive(path, ZIP_RDONLY);
  for (zip_int64_t index = 0; index < zip_get_num_entries(archive.get(), 0); ++index) {
    zip_stat_t member;
    if (zip_stat_index(archive.get(), static_cast<zip_uint64_t>(index), 0, &member) != 0) {
      fail_input("cannot read {}: {}", path.string(), zip_strerror(archive.get()));
    }
    std::string name = member.name;
    if (name.ends_with('/')) continue;
    if (name.ends_with(".npy")) name.resize(name.size() - 4);
    read_member(archive.get(), member, fmt::format("'{}' in {}", name, path.string()),
                [&](const ReadBytes& read) { take(name, read, member.size); });
  }
}

Tensors read_npz(const fs::path& path) {
  Tensors tensors;
  bool numbered = true;
  for_each_npz_member(path, [&](const std::string& name, const ReadBytes& read, uint64_t size) {
    if (find(tensors, name) != nullptr) fail_input("{} holds two arrays named '{}'", path.string(), name);
    numbered = numbered && name == fmt::format("arr_{}", tensors.size());
    tensors.push_back({name, parse_npy(read, size, fmt::format("'{}' in {}", name, path.string()))});
  });
  for (NamedTensor& named : tensors) {
    if (numbered) named.name.clear();
  }
  return tensors;
}

void write_npz(const fs::path& path, const Tensors& tensors) {
  if (tensors.empty()) {
    // libzip writes no file for an archive without members. This is the end record alone.
    write_file(path, std::string("PK\x05\x06").append(18, '\0'));
    return;
  }
  Archive archive = open_archive(path, ZIP_CREATE | ZIP_TRUNCATE);
  const auto fail = [&] {
    errno = zip_error_code_system(zip_get_error(archive.get()));
    if (errno != 0) fail_write(path);
    fail_input("cannot write {}: {}", path.string(), zip_strerror(archive.get()));
  };
  std::deque<std::string> headers;  // libzip reads these only when the archive is closed.
  for (const auto& [name, tensor] : tensors) {
    const std::string member = (name.empty() ? fmt::format("arr_{}", headers.size()) : name) + ".npy";
    std::string& header = headers.emplace_back(npy_header(tensor));
    std::array<zip_buffer_fragment_t, 2> parts = {
        {{reinterpret_cast<zip_uint8_t*>(header.data()), header.size()},
         {reinterpret_cast<zip_uint8_t*>(const_cast<std::byte*>(tensor.data())), tensor.nbytes()}}};
    zip_source_t* source = zip_source_buffer_fragment(archive.get(), parts.data(), parts.size(), 0);
    const zip_int64_t index = source == nullptr ? -1 : zip_file_add(archive.get(), member.c_str(), source, 0);
    if (index < 0) {
      zip_source_free(source);
      fail();
    }
    zip_set_file_compression(archive.get(), static_cast<zip_uint64_t>(index), ZIP_CM_STORE, 0);
  }
  zip_t* closing = archive.release();
  if (zip_close(closing) != 0) {
    archive.reset(closing);
    fail();
  }
}

}  // namespace twinrun
