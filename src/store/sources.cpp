#include "store/sources.h"

#include <algorithm>

#include "core/fail.h"
#include "core/text.h"
#include "core/url.h"
#include "formats/digest.h"
#include "store/archive.h"
#include "store/hub.h"
#include "store/lfs.h"

namespace twinrun::store {
namespace {

constexpr std::string_view hash_mark = "#sha256=";
constexpr size_t longest_extension = 16;

// The extension for the cached copy of a file, which runtimes need to recognise its format. Empty if it is long or has
// unusual characters.
std::string extension_for(const std::string& name) {
  const std::string extension = archive_extension(name).empty() ? extension_of(name) : archive_extension(name);
  return extension.size() <= longest_extension &&
                 extension.find_first_not_of(".abcdefghijklmnopqrstuvwxyz0123456789") == extension.npos
             ? extension
             : "";
}

// Fetches a model from its source, and other files by their paths relative to it.
class SourceFetcher {
 public:
  SourceFetcher(const std::string& source, const Network& network)
      : network_(network), text_(source.substr(0, source.rfind(hash_mark))), name_(file_name_of(source)) {
    if (text_ != source) hash_ = lowercase(source.substr(text_.size() + hash_mark.size()));
    if (text_ != source && !is_hex(hash_, sha256_digits))
      fail_input("the hash of {} is '{}'; a SHA-256 has 64 hexadecimal digits", without_secrets(text_), hash_);
    if (text_.starts_with("hf://")) hub_ = parse_hub_url(text_);
  }

  const std::string& name() const { return name_; }

  Stored model() {
    return is_url(text_) ? remote(hub_ ? resolve_hub_file(*hub_, hash_, network_) : at_url(text_, hash_), name_)
                         : local(text_, hash_);
  }

  Stored beside(const std::string& path) const {
    if (!is_url(text_)) return local(fs::path(text_).parent_path() / path, "");
    if (hub_) {
      HubFile file = *hub_;
      file.file = (fs::path(file.file).parent_path() / path).lexically_normal();
      return remote(resolve_hub_file(file, "", network_), path);
    }
    const size_t query = std::min(text_.find('?'), text_.size());
    return remote(
        at_url(text_.substr(0, text_.rfind('/', query) + 1) + percent_encoded(path, true) + text_.substr(query), ""),
        path);
  }

 private:
  static Remote at_url(const std::string& url, const std::string& hash) {
    return {.shown = without_secrets(url),
            .identity = url,
            .sha256 = hash,
            .request = [url] { return Request{.url = url}; },
            .hint = ". Check the address"};
  }

  Stored remote(Remote file, const std::string& name) const {
    file.extension = extension_for(name);
    Stored stored = obtain(file, network_);
    if (lfs_pointer(stored.path))
      fail_fetch(
          file.shown,
          "what came is a Git LFS pointer, not the file itself. Use the address that the site's download button has");
    return stored;
  }

  Stored local(const fs::path& path, const std::string& hash) const {
    const auto pointed = resolve_lfs_pointer(path, network_);
    Stored stored = pointed ? remote(*pointed, path.filename()) : Stored{path, hash.empty() ? "" : sha256(path)};
    if (!hash.empty() && stored.sha256 != hash)
      fail_fetch(
          path, fmt::format("its SHA-256 is {}, not {}. Get the file again, or correct the hash", stored.sha256, hash));
    return stored;
  }

  const Network& network_;
  std::string text_;
  std::string name_;
  std::string hash_;
  std::optional<HubFile> hub_;
};

// Puts a model and its companion files into one cached folder. They are copied, because runtimes refuse weights that
// are links.
Stored gather(std::map<std::string, Stored> files, const std::string& name, const std::string& shown,
              const Cache& cache) {
  std::string listing;
  for (const auto& [path, file] : files)
    listing += fmt::format("{} {}\n", file.sha256.empty() ? sha256(file.path) : file.sha256, path);
  Stored gathered = cache.folder(sha256_of_text(listing) + "-gathered", shown, [&](const fs::path& folder) {
    for (const auto& [path, file] : files) {
      fs::create_directories((folder / path).parent_path());
      fs::copy_file(file.path, folder / path);
    }
  });
  gathered.path /= name;
  return gathered;
}

// Calls `read`. If that fails on a download, the file may have been damaged in transit, so it is removed from the cache
// and the next run fetches it again.
template <typename Read>
auto read_or_evict(const Stored& stored, const std::string& shown, const Cache& cache, const Read& read) {
  try {
    return read();
  } catch (const Error& error) {
    if (!stored.lease) throw;
    cache.remove(stored.path.filename());
    std::string message = error.what();
    if (error.failure().stage == "fetch") throw;
    if (const size_t at = message.find(stored.path.string()); at != message.npos)
      message.replace(at, stored.path.native().size(), "it");
    fail_fetch(shown, message);
  }
}

}  // namespace

std::string file_name_of(const std::string& source) {
  const std::string text = source.substr(0, source.rfind(hash_mark));
  if (text.starts_with("hf://")) return fs::path(parse_hub_url(text).file).filename();
  return fs::path(is_url(text) ? text.substr(0, text.find_first_of("?#")) : text).filename();
}

Stored fetch(const std::string& source, const Network& network, const Companions& companions) {
  SourceFetcher fetcher(source, network);
  Stored model = fetcher.model();
  if (!fs::is_regular_file(model.path)) return model;
  const std::string shown = without_secrets(source.substr(0, source.rfind(hash_mark)));
  const Cache& cache = network.cache;
  if (!archive_extension(fetcher.name()).empty()) {
    return cache.folder((model.sha256.empty() ? sha256(model.path) : model.sha256) + "-unpacked", shown,
                        [&](const fs::path& folder) {
                          if (network.progress) network.progress("Unpacking " + fetcher.name(), 0, 0);
                          read_or_evict(model, shown, cache, [&] { unpack(model.path, folder, shown); });
                        });
  }
  if (!model.lease && !is_in_clone(model.path)) return model;
  std::map<std::string, Stored> files = {{fetcher.name(), model}};
  for (const std::string& path : read_or_evict(model, shown, cache, [&] { return companions(model.path); })) {
    if (!files.contains(path)) files[path] = fetcher.beside(path);
  }
  const auto is_fetched = [](const auto& file) { return file.second.lease != nullptr; };
  return files.size() > 1 && std::ranges::any_of(files, is_fetched)
             ? gather(std::move(files), fetcher.name(), shown, cache)
             : model;
}

}  // namespace twinrun::store
