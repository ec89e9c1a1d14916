#include "store/host_cache.h"

#include <algorithm>

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include "core/json.h"
#include "runtime/remote.h"

namespace twinrun::store {

HostCache::HostCache(const std::string& host, const std::string& python, double timeout_s)
    : keeper_(start_remote_keeper(host, python, timeout_s)) {
  const Json listing = parse_json(keeper_->ask({.type = "list"}, "run").text, "the reply of " + host);
  folder_ = fmt::format("{}:{}", host, listing.at("folder").get<std::string>());
  for (const Json& item : listing.at("items"))
    items_.push_back({.kind = item.at("kind"),
                      .path = item.at("path"),
                      .source = item.at("source"),
                      .bytes = item.at("bytes"),
                      .unused_days = item.at("unused_days")});
  std::ranges::sort(items_, std::greater(), &CacheItem::unused_days);
}

bool HostCache::remove(const CacheItem& item) {
  return keeper_->ask({.type = "remove", .text = item.path}, "run").text == "removed";
}

}  // namespace twinrun::store
