// Lists, verifies and removes the items in the cache.
#pragma once

#include "store/cache.h"
#include "twinrun/cache_result.h"

namespace twinrun::store {

// Lists the least recently used first. Only items that twinrun created are listed, so no other file is ever removed.
std::vector<CacheItem> list_items(const fs::path& root);

bool is_damaged(const fs::path& root, const CacheItem& item);

// Returns false, and removes nothing, if a running process is using the item.
bool remove_item(const fs::path& root, const CacheItem& item);

// Where a suite keeps its results when it is given no folder.
fs::path runs_folder(const fs::path& root);
// The file in a run's folder that the run holds locked.
inline constexpr const char* journal_name = "journal.jsonl";

}  // namespace twinrun::store
