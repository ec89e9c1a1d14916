#include "describe/shards.h"

#include <algorithm>

#include <nlohmann/json.hpp>

#include "core/fail.h"
#include "core/text.h"
#include "describe/common_json.h"
#include "describe/saved.h"

namespace twinrun {

std::vector<Json> read_shards(const std::vector<fs::path>& files) {
  std::map<size_t, std::pair<std::string, Json>> by_index;
  std::optional<Shard> first;
  for (const fs::path& file : files) {
    Json json = read_saved(file);
    if (json.value("shard", Json()).is_null() && !json.at("error").is_null()) {
      Failure failure = failure_from_json(json["error"]);
      failure.message.insert(0, file.filename().string() + " holds no result, as its run failed: ");
      throw Error(failure);
    }
    if (json.value("shard", Json()).is_null())
      fail_input("{} is a whole run, and the others are shards. Merge those alone", file.string());
    const Shard shard = shard_from_json(json["shard"]);
    if (!first) first = shard;
    if (shard.count != first->count || shard.fingerprint != first->fingerprint || shard.index < 1 ||
        shard.index > shard.count)
      fail_input(
          "{} and {} are shards of different runs: the number of shards, the models, the back ends, the data or an "
          "option differs",
          files.front().string(), file.string());
    if (by_index.contains(shard.index))
      fail_input("{} and {} are both shard {}/{}. Give each once", by_index[shard.index].first, file.string(),
                 shard.index, shard.count);
    by_index[shard.index] = {file, std::move(json)};
  }
  std::vector<std::string> missing;
  for (size_t index = 1; index <= first->count && missing.size() < 100; ++index) {
    if (!by_index.contains(index)) missing.push_back(fmt::format("{}/{}", index, first->count));
  }
  if (!missing.empty())
    fail_input("shards are missing: {}. Give the results of all {}", quoted_list(missing), first->count);
  std::vector<Json> shards;
  for (auto& [index, entry] : by_index) shards.push_back(std::move(entry.second));
  Json& command = shards.front().at("provenance").at("command");
  command = without_flags(command, {"--shard", "--json"});
  return shards;
}

std::vector<std::string> without_flags(const std::vector<std::string>& words, const std::vector<std::string>& flags) {
  std::vector<std::string> rest;
  for (size_t i = 0; i < words.size(); ++i) {
    const size_t equals = words[i].find('=');
    if (std::ranges::count(flags, words[i].substr(0, equals)) == 0) {
      rest.push_back(words[i]);
    } else if (equals == std::string::npos) {
      ++i;
    }
  }
  return rest;
}

}  // namespace twinrun
