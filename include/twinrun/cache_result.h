// What cache returns. Each field has the same name in the JSON; docs/results.md describes them.
#pragma once

#include "twinrun/document.h"

namespace twinrun {

struct CacheItem {
  std::string kind;  // "file", "folder", "partial", "compiled", "run", "sent" or "work"; from fetch, "model".
  std::string path;
  std::string source;
  std::string sha256;
  uint64_t bytes = 0;
  double unused_days = 0;
  std::string state;  // Empty, or "whole", "damaged", "removed" or "in_use".
};

struct CacheResult {
  std::string action;
  std::string folder;
  std::optional<Verdict> verdict;
  std::vector<CacheItem> items;
  std::vector<Failure> failures;  // Sources that could not be fetched.
  Provenance provenance;
};

Document describe(const CacheResult& result);

}  // namespace twinrun
