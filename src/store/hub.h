// Files on Hugging Face: hf://org/repo/file@revision.
#pragma once

#include "store/download.h"

namespace twinrun::store {

struct HubFile {
  std::string repository;
  std::string file;
  std::string revision = "main";
};

HubFile parse_hub_url(const std::string& url);

// Looks up the file's hash, unless `sha256` gives it. The lookup also pins `file.revision` to a commit, so that
// companion files come from the same commit.
Remote resolve_hub_file(HubFile& file, const std::string& sha256, const Network& network);

// The Authorization header with the user's token, if there is one and the URL is on the hub.
std::vector<std::string> hub_secrets(const std::string& url);

}  // namespace twinrun::store
