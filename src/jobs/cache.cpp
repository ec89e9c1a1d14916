// The cache command.
#include <algorithm>

#include "core/fail.h"
#include "core/progress.h"
#include "core/url.h"
#include "data/provenance.h"
#include "model/source.h"
#include "store/host_cache.h"
#include "store/upkeep.h"
#include "suite/local_model.h"

namespace twinrun {
namespace {

void fetch_all(const CacheOptions& options, CacheResult& result) {
  if (options.sources.empty()) fail_input("cache fetch takes what to fetch: manifests, folders or models");
  std::vector<SuiteModel> models;
  for (const std::string& source : options.sources) {
    const std::string kind = extension_of(source);
    if (kind == ".yaml" || kind == ".yml" || fs::is_directory(source)) {
      std::ranges::move(select(read_manifest(source).models, options.selection), std::back_inserter(models));
    } else {
      models.push_back({source, source});
    }
  }
  for (const SuiteModel& model : models) {
    const LocalModel local = fetch_files(model, options.settings, true);  // Nothing is run.
    if (local.failure) {
      result.failures.push_back(*local.failure);
      continue;
    }
    for (const fs::path& folder : local.data_sets) {
      for (const auto& file : fs::directory_iterator(folder)) {
        if (lfs_pointer(file.path())) fetch_source(file.path(), options.settings);
      }
    }
    result.items.push_back({.kind = "model",
                            .path = local.model.path,
                            .source = without_secrets(model.source),
                            .bytes = fs::is_regular_file(local.model.path) ? fs::file_size(local.model.path) : 0,
                            .state = "whole"});
  }
  result.verdict = result.failures.empty() ? Verdict::match : Verdict::error;
}

void verify(const CacheOptions& options, CacheResult& result) {
  result.verdict = Verdict::match;
  std::erase_if(result.items, [](const CacheItem& item) { return item.sha256.empty() && item.kind != "compiled"; });
  for (size_t i = 0; i < result.items.size(); ++i) {
    report_progress(options.settings.progress, "Verifying", i, result.items.size());
    CacheItem& item = result.items[i];
    item.state = store::is_damaged(result.folder, item) ? "damaged" : "whole";
    if (item.state == "whole") continue;
    store::remove_item(result.folder, item);
    result.verdict = Verdict::mismatch;
  }
}

void prune(const CacheOptions& options, CacheResult& result, const std::function<bool(const CacheItem&)>& remove) {
  uint64_t bytes = 0;
  for (const CacheItem& item : result.items) bytes += item.bytes;
  for (CacheItem& item : result.items) {
    if (bytes <= options.max_bytes.value_or(UINT64_MAX) && item.unused_days < options.max_age_days.value_or(INFINITY))
      continue;
    item.state = remove(item) ? "removed" : "in_use";
    bytes -= item.state == "removed" ? item.bytes : 0;
  }
}

}  // namespace

CacheResult cache(const CacheOptions& options) {
  const std::string& action = options.action;
  if (action != "list" && action != "fetch" && action != "verify" && action != "prune")
    fail_input("cache has no action '{}'; it has list, fetch, verify and prune", action);
  if ((action == "prune") != (options.max_bytes || options.max_age_days))
    fail_input("cache prune, and only that, takes --max-size or --max-age. --max-size 0 empties the cache");
  if (action != "fetch" && !options.sources.empty())
    fail_input("cache {} is about the whole cache, and takes no source", action);
  if (options.host.empty() ? !options.python.empty() : action != "list" && action != "prune")
    fail_input("--host goes with cache list and cache prune, and --python with --host");
  if (!options.host.empty()) {
    store::HostCache far(options.host, options.python, options.settings.timeout_s);
    CacheResult result{.action = action, .folder = far.folder(), .items = far.items(), .provenance = this_machine()};
    if (action == "prune") prune(options, result, [&](const CacheItem& item) { return far.remove(item); });
    return result;
  }
  CacheResult result{
      .action = action, .folder = store::cache_root(options.settings.cache_folder), .provenance = this_machine()};
  if (action == "fetch") {
    fetch_all(options, result);
    return result;
  }
  result.items = store::list_items(result.folder);
  if (action == "verify") verify(options, result);
  if (action == "prune")
    prune(options, result, [&](const CacheItem& item) { return store::remove_item(result.folder, item); });
  return result;
}

}  // namespace twinrun
