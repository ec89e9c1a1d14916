#include "store/lfs.h"

#include <nlohmann/json.hpp>

#include "core/fail.h"
#include "core/json.h"
#include "core/text.h"
#include "core/url.h"
#include "runtime/process.h"
#include "store/hub.h"

namespace twinrun::store {
namespace {

// The root of the git clone that holds the file. Empty if it is in none.
fs::path clone_of(const fs::path& file) {
  std::error_code ignored;
  for (fs::path folder = resolved(file).parent_path(); folder.has_relative_path(); folder = folder.parent_path()) {
    if (fs::exists(folder / ".git", ignored)) return folder;
  }
  return {};
}

// The first line that git prints; empty if it fails.
std::string ask_git(const fs::path& clone, std::vector<std::string> words) {
  constexpr double timeout_s = 30;
  words.insert(words.begin(), {"git", "-C", clone});
  Process git(words);
  return git.wait_for_exit(deadline_in(timeout_s)) == 0 ? split(git.log(), "\n").front() : "";
}

// The clone's LFS server, found as git-lfs finds it. An SSH remote is assumed to serve its files over HTTPS too.
std::string server_of(const fs::path& clone) {
  const auto setting = [&](const std::string& key) {
    const std::string own = ask_git(clone, {"config", "--get", key});
    return own.empty() ? ask_git(clone, {"config", "--no-includes", "-f", ".lfsconfig", "--get", key}) : own;
  };
  std::string remote = setting(fmt::format("branch.{}.remote", ask_git(clone, {"branch", "--show-current"})));
  if (remote.empty()) remote = setting("remote.origin.url").empty() ? ask_git(clone, {"remote"}) : "origin";
  for (const std::string& key : {std::string("lfs.url"), fmt::format("remote.{}.lfsurl", remote)}) {
    if (const std::string url = setting(key); !url.empty()) return url.substr(0, url.find_last_not_of('/') + 1);
  }
  std::string url = ask_git(clone, {"remote", "get-url", "--", remote});
  if (url.starts_with("ssh://") || (url.find("://") == url.npos && url.find(':') < url.find('/'))) {
    const bool has_scheme = url.starts_with("ssh://");
    url.erase(0, url.find('@') != url.npos ? url.find('@') + 1 : has_scheme ? 6 : 0);
    const size_t path = std::min(url.find(has_scheme ? '/' : ':'), url.size() - 1);
    url = fmt::format("https://{}/{}", url.substr(0, url.find_first_of(":/")), url.substr(path + 1));
  }
  url.erase(url.find_last_not_of('/') + 1);
  return url.starts_with("http") ? url + (url.ends_with(".git") ? "" : ".git") + "/info/lfs" : "";
}

Request ask_for_download(const Remote& remote, const std::string& server, double stall_s) {
  constexpr const char* media = "application/vnd.git-lfs+json";
  const Json question = {{"operation", "download"},
                         {"transfers", Json::array({"basic"})},
                         {"objects", Json::array({{{"oid", remote.sha256}, {"size", *remote.size}}})}};
  const Request request{.url = server + "/objects/batch",
                        .headers = {fmt::format("Accept: {}", media), fmt::format("Content-Type: {}", media)},
                        .secrets = hub_secrets(server),
                        .body = dump_json(question)};
  const Response response = with_retries([&] { return send(request, stall_s); });
  const auto fail = [&](const std::string& why) {
    fail_fetch(remote.shown, fmt::format("{} {}. Run git lfs pull in the clone", without_secrets(server), why));
  };
  if (!response.is_success()) fail("gave " + response.outcome());
  Request download;
  try {
    const Json object = parse_json(response.body, "its answer").at("objects").at(0);
    if (object.contains("error")) fail("says: " + object["error"].at("message").get<std::string>());
    const Json& action = object.at("actions").at("download");
    download.url = action.at("href");
    const Json headers = action.value("header", Json::object());
    for (const auto& [name, value] : headers.items())
      download.secrets.push_back(fmt::format("{}: {}", name, value.get<std::string>()));
  } catch (const Json::exception&) {
    fail("gave an answer that is not Git LFS's");
  }
  return download;
}

}  // namespace

bool is_in_clone(const fs::path& file) { return !clone_of(file).empty(); }

std::optional<Remote> resolve_lfs_pointer(const fs::path& file, const Network& network) {
  const auto pointer = lfs_pointer(file);
  if (!pointer) return std::nullopt;
  Remote remote{.shown = file.string() + ", a Git LFS pointer", .hint = ". Run git lfs pull in the clone"};
  for (const std::string& line : split(*pointer, "\r\n")) {
    if (line.starts_with("oid sha256:")) remote.sha256 = line.substr(line.find(':') + 1);
    if (line.starts_with("size ")) remote.size = parse_integer(line.substr(5));
    if (line.starts_with("ext-")) fail_fetch(remote.shown, "it needs an extension of git-lfs" + remote.hint);
  }
  if (!is_hex(remote.sha256, sha256_digits) || !remote.size)
    fail_fetch(remote.shown, "it has no hash or no size. Check the file out again");
  const fs::path clone = clone_of(file);
  if (!clone.empty())
    remote.copies = {clone / ".git/lfs/objects" / remote.sha256.substr(0, 2) / remote.sha256.substr(2, 2) /
                     remote.sha256};
  remote.request = [remote, clone, stall_s = network.stall_s] {
    const std::string server = clone.empty() ? "" : server_of(clone);
    if (server.empty())
      fail_fetch(remote.shown, clone.empty() ? "it is in no clone, so its server is not known. Download the file itself"
                                             : "git names no server for the clone" + remote.hint);
    return ask_for_download(remote, server, stall_s);
  };
  return remote;
}

}  // namespace twinrun::store
