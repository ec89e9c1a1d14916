#include "store/hub.h"

#include <algorithm>

#include "core/environment.h"
#include "core/fail.h"
#include "core/text.h"
#include "core/text_file.h"
#include "core/url.h"
#include "formats/digest.h"

namespace twinrun::store {
namespace {

constexpr const char* access_hint = ". Check the name and the revision; a private or gated model needs HF_TOKEN";

std::string endpoint() {
  const std::string url = from_environment("HF_ENDPOINT").value_or("https://huggingface.co");
  return url.substr(0, url.find_last_not_of('/') + 1);
}

fs::path hub_home() {
  const fs::path caches =
      from_environment("XDG_CACHE_HOME").value_or(from_environment("HOME").value_or("") + "/.cache");
  return from_environment("HF_HOME").value_or(caches / "huggingface");
}

// Where Hugging Face's own libraries keep a repository.
fs::path hub_cache_folder(const HubFile& file) {
  const fs::path root = from_environment("HF_HUB_CACHE").value_or(hub_home() / "hub");
  const std::vector<std::string> parts = split(file.repository, "/");
  return root / ((parts.size() == 2 ? "models--" : "") + join(parts, "--"));
}

std::string line_in(const fs::path& path) {
  std::error_code unreadable;
  const std::vector<Line> lines = fs::is_regular_file(path, unreadable) ? read_lines(path) : std::vector<Line>();
  return lines.empty() ? "" : lines.front().text;
}

std::string url_of(const HubFile& file) {
  return fmt::format("{}/{}/resolve/{}/{}", endpoint(), percent_encoded(file.repository, true),
                     percent_encoded(file.revision, false), percent_encoded(file.file, true));
}

std::string note_name(const HubFile& file) { return sha256_of_text(url_of(file)) + "-hub"; }

// A snapshot's files are links to blobs, which are named by their hashes.
Note find_in_hub_cache(const HubFile& file) {
  const std::string commit =
      is_hex(file.revision, sha1_digits) ? file.revision : line_in(hub_cache_folder(file) / "refs" / file.revision);
  std::error_code absent;
  const fs::path blob = fs::read_symlink(hub_cache_folder(file) / "snapshots" / commit / file.file, absent);
  return absent ? Note() : Note{{"commit", commit}, {"hash", blob.filename()}};
}

Note ask_hub(const HubFile& file, const std::string& shown, const Network& network) {
  const Request request{.url = url_of(file),
                        .headers = {"Accept-Encoding: identity"},
                        .secrets = hub_secrets(url_of(file)),
                        .head = true};
  const Response response = with_retries([&] { return send(request, network.stall_s); });
  if (!response.problem.empty() || response.status >= 400)
    fail_fetch(shown, response.outcome() +
                          (response.status / 100 == 4 ? access_hint : ". --offline uses a copy in the cache"));
  // The hub answers for a large file with a redirect, whose x-linked-etag header holds the file's hash.
  std::string hash = response.header(response.headers.contains("x-linked-etag") ? "x-linked-etag" : "etag");
  if (hash.starts_with("W/")) hash.erase(0, 2);
  std::erase(hash, '"');
  return {{"commit", response.header("x-repo-commit")}, {"hash", hash}};
}

}  // namespace

HubFile parse_hub_url(const std::string& url) {
  std::vector<std::string> parts = split(url.substr(std::string_view("hf://").size()), "/");
  // The hub lets no one take these names, and puts the last two in front of a repository's own.
  const bool has_kind = parts.front() == "models" || parts.front() == "datasets" || parts.front() == "spaces";
  const std::string kind = has_kind && parts.front() != "models" ? parts.front() + "/" : "";
  if (has_kind) parts.erase(parts.begin());
  HubFile file;
  // The revision may follow the file, or follow the repository as in Hugging Face's own tools.
  const auto marked = std::find_if(parts.begin() + std::min<std::ptrdiff_t>(std::ssize(parts), 1), parts.end(),
                                   [](const std::string& part) { return part.find('@') != part.npos; });
  if (marked != parts.end()) {
    const bool is_last = marked - parts.begin() > 1;
    // Before a file, the only revisions with slashes are those such as refs/pr/1.
    const bool is_ref =
        marked->ends_with("@refs") && parts.end() - marked > 2 && (marked[1] == "pr" || marked[1] == "convert");
    const auto end = is_last ? parts.end() : marked + (is_ref ? 3 : 1);
    file.revision = percent_decoded(join({marked, end}, "/").substr(marked->find('@') + 1));
    marked->erase(marked->find('@'));
    parts.erase(marked + 1, end);
  }
  const auto is_no_name = [](const std::string& part) { return part.empty() || part == "." || part == ".."; };
  if (parts.size() < 3 || std::ranges::any_of(parts, is_no_name) ||
      std::ranges::any_of(split(file.revision, "/"), is_no_name))
    fail_input("'{}' names no file on Hugging Face. Write hf://org/repo/file, or hf://org/repo/file@revision",
               without_secrets(url));
  file.repository = kind + parts[0] + "/" + parts[1];
  file.file = join({parts.begin() + 2, parts.end()}, "/");
  return file;
}

std::vector<std::string> hub_secrets(const std::string& url) {
  if (!same_origin(url, endpoint())) return {};
  const auto given = from_environment("HF_TOKEN");
  const std::string token = given ? *given : line_in(from_environment("HF_TOKEN_PATH").value_or(hub_home() / "token"));
  if (token.empty()) return {};
  return {"Authorization: Bearer " + std::string(trimmed(token.substr(0, token.find_first_of("\r\n"))))};
}

Remote resolve_hub_file(HubFile& file, const std::string& sha256, const Network& network) {
  Remote remote{.shown = fmt::format("hf://{}/{}@{}", file.repository, file.file, file.revision), .hint = access_hint};
  Note known = {{"hash", sha256}};
  if (sha256.empty()) {
    const bool cannot_change = network.offline || is_hex(file.revision, sha1_digits);
    known = cannot_change ? network.cache.read_note(note_name(file)) : Note();
    if (known.empty() && cannot_change) known = find_in_hub_cache(file);
    if (known.empty() && network.offline) fail_offline(remote.shown);
    if (known.empty()) network.cache.write_note(note_name(file), known = ask_hub(file, remote.shown, network));
  }
  if (is_hex(known["commit"], sha1_digits)) file.revision = known["commit"];
  const std::string& hash = known["hash"];
  if (is_hex(hash, sha256_digits)) remote.sha256 = hash;
  if (is_hex(hash, sha1_digits)) remote.git_sha1 = hash;
  if (is_hex(hash, sha256_digits) || is_hex(hash, sha1_digits))
    remote.copies = {hub_cache_folder(file) / "blobs" / hash};
  remote.identity = url_of(file);
  remote.request = [url = url_of(file)] { return Request{.url = url, .secrets = hub_secrets(url)}; };
  return remote;
}

}  // namespace twinrun::store
