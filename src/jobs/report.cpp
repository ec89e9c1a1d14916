// The report command.
#include <algorithm>

#include <nlohmann/json.hpp>

#include "core/fail.h"
#include "core/namesakes.h"
#include "core/text.h"
#include "describe/saved.h"
#include "describe/shards.h"
#include "describe/view_json.h"
#include "evaluation/shards.h"
#include "suite/conclusion.h"
#include "twinrun/suite.h"

namespace twinrun {
namespace {

Document side_by_side(const std::vector<Json>& results, const std::vector<fs::path>& files) {
  Document all{.job = "report"};
  std::map<std::string, size_t> verdicts;
  for (size_t i = 0; i < results.size(); ++i) {
    Document one = document_from_json(results[i]);
    ++verdicts[one.verdict ? std::string(to_string(*one.verdict)) : "without a verdict"];
    all.verdict = std::max(all.verdict, one.verdict);
    for (Section& section : one.sections) section.title.insert(0, distinct_name(files[i], files) + ": ");
    if (!one.sections.empty()) one.sections.back().facts.push_back({"Command", repeating_command(one.provenance)});
    std::ranges::move(one.sections, std::back_inserter(all.sections));
    std::ranges::move(one.cases, std::back_inserter(all.cases));
  }
  std::vector<std::string> counts;
  for (const auto& [verdict, count] : verdicts) counts.push_back(fmt::format("{} {}", count, verdict));
  all.summary = fmt::format("{} results: {}.", results.size(), join(counts, ", "));
  all.fields = dump_json({{"results", results}});
  return all;
}

}  // namespace

Document report(const std::vector<fs::path>& results) {
  if (results.empty()) fail_input("report takes the JSON files that other jobs wrote");
  try {
    std::vector<Json> saved;
    for (const fs::path& file : results) {
      if (saved.emplace_back(read_saved(file)).value("shard", Json()).is_null()) continue;
      saved = read_shards(results);
      return saved.front().at("job") == "eval" ? describe(merge_eval(saved)) : describe(merge_suite(saved));
    }
    return saved.size() == 1 ? document_from_json(saved.front()) : side_by_side(saved, results);
  } catch (const Json::exception& error) {
    fail_input("{} not as twinrun wrote it: {}",
               results.size() == 1 ? results.front().string() + " is" : "one of the results is", error.what());
  }
}

}  // namespace twinrun
