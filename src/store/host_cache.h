// The cache on another machine, which host= has filled.
#pragma once

#include "runtime/worker.h"
#include "twinrun/cache_result.h"

namespace twinrun::store {

class HostCache {
 public:
  // Logs in. That alone removes what killed runs have left there.
  HostCache(const std::string& host, const std::string& python, double timeout_s);

  // As HOST:PATH.
  const std::string& folder() const { return folder_; }
  // The least recently used first.
  const std::vector<CacheItem>& items() const { return items_; }
  // Returns false, and removes nothing, if a worker is using the item.
  bool remove(const CacheItem& item);

 private:
  std::unique_ptr<Worker> keeper_;
  std::string folder_;
  std::vector<CacheItem> items_;
};

}  // namespace twinrun::store
