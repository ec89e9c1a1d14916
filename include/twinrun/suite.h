// The suite job, which tests many models on many back ends, and the cache and report jobs.
#pragma once

#include "twinrun/cache_result.h"
#include "twinrun/jobs.h"
#include "twinrun/suite_result.h"

namespace twinrun {

// A model is selected if it matches an entry of `names`, an entry of `tags`, and no entry of `excluded`. An empty list
// restricts nothing.
struct Selection {
  std::vector<std::string> names;  // Models, or patterns with * and ?.
  std::vector<std::string> tags;
  std::vector<std::string> excluded;  // Names, patterns or tags.
};

struct SuiteOptions {
  std::filesystem::path suite;        // A manifest, or a folder.
  std::vector<std::string> backends;  // Names from the manifest, or specs.
  std::vector<std::filesystem::path> iree_configs;
  std::string reference;
  Selection selection;
  bool list = false;
  bool allow_code = false;

  std::filesystem::path expectations;  // If empty, the file that the manifest names, or the one beside the suite.
  bool update_expectations = false;
  std::filesystem::path baseline;
  bool locate = false;

  size_t jobs = 0;            // Zero: one for each core.
  std::filesystem::path out;  // The journal and the reproducers. Empty: a folder in the cache.
  bool resume = false;
  std::optional<Shard> shard;
  Settings settings;  // A manifest's limits win over these.
  bool fix = false;   // Tries to repair each model that mismatches, into the folder `fixed` of `out`.
};

SuiteResult suite(const SuiteOptions& options);

struct CacheOptions {
  std::string action;                // "list", "fetch", "verify" or "prune".
  std::vector<std::string> sources;  // What to fetch: models, manifests and folders.
  Selection selection;
  std::optional<uint64_t> max_bytes;
  std::optional<double> max_age_days;
  Settings settings;
  std::string host;    // List or prune what host= has left on that machine, in place of this one's cache.
  std::string python;  // The interpreter there.
};

CacheResult cache(const CacheOptions& options);

// Rebuilds the Document of a saved result. Shards of one run are merged, and other results are shown side by side.
Document report(const std::vector<std::filesystem::path>& results);

}  // namespace twinrun
