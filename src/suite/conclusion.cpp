#include "suite/conclusion.h"

#include <algorithm>
#include <set>

#include <nlohmann/json.hpp>

#include "core/fail.h"
#include "core/text.h"
#include "describe/saved.h"
#include "describe/suite_json.h"

namespace twinrun {
namespace {

Verdict verdict_of(const SuiteResult& result) {
  Verdict verdict = Verdict::match;
  for (const SuiteCase& tested : result.cases) verdict = std::max(verdict, verdict_of(tested));
  const bool none_ran = totals_of(result.cases).skipped == result.cases.size();
  return none_ran && !result.shard ? Verdict::inconclusive : verdict;
}

}  // namespace

void conclude(SuiteResult& result) { result.verdict = verdict_of(result); }

void update_expectations(Expectations& expectations, SuiteResult& result) {
  const size_t changes = expectations.update(result.cases);
  result.notes.push_back(
      fmt::format("{} changed in {}.", counted(changes, "expectation"), expectations.path().string()));
  for (SuiteCase& tested : result.cases) expectations.judge(tested);
  conclude(result);
}

SuiteResult merge_suite(const std::vector<Json>& shards) {
  SuiteResult merged = suite_from_json(shards.front());
  for (size_t i = 1; i < shards.size(); ++i) {
    SuiteResult shard = suite_from_json(shards[i]);
    std::ranges::move(shard.cases, std::back_inserter(merged.cases));
    merged.resumed += shard.resumed;
    merged.seconds += shard.seconds;
  }
  merged.shard.reset();
  std::ranges::sort(merged.cases, {}, &SuiteCase::place);
  std::map<std::string, std::string> versions;
  for (size_t i = 0; i < merged.cases.size(); ++i) {
    const SuiteCase& tested = merged.cases[i];
    if (tested.place != i)
      fail_input("case {} is in no shard, or in two. Run the shards again", std::min(i, tested.place));
    if (!tested.version.empty() && versions.try_emplace(tested.backend, tested.version).first->second != tested.version)
      fail_input("{} is {} in one shard and {} in another. Run all on the same release", tested.backend,
                 versions[tested.backend], tested.version);
  }
  if (const std::string& all = merged.provenance.settings["cases"]; all != std::to_string(merged.cases.size()))
    fail_input("the shards hold {} of {} cases. Run them again", merged.cases.size(), all);
  conclude(merged);
  return merged;
}

SuiteBaseline::SuiteBaseline(const fs::path& path) {
  const Json json = read_saved(path);
  try {
    for (const SuiteCase& tested : suite_from_json(json).cases) {
      if (!tested.outcome.empty()) endings_[{tested.model, tested.backend}] = tested.ending;
    }
  } catch (const Json::exception&) {
    endings_.clear();
  }
  if (endings_.empty())
    fail_input("{} holds no cases. --baseline takes what twinrun suite --json wrote", path.string());
}

void SuiteBaseline::mark_changes(SuiteResult& result, const std::vector<std::string>& models) const {
  for (SuiteCase& tested : result.cases) {
    const auto found = endings_.find({tested.model, tested.backend});
    tested.before = found == endings_.end() ? std::nullopt : std::optional(found->second);
    tested.change = !tested.before                                                     ? "new"
                    : tested.before == tested.ending                                   ? ""
                    : tested.before->how == "passed" && tested.ending.how != "skipped" ? "broke"
                    : tested.ending.how == "passed" && tested.before->how != "skipped" ? "fixed"
                                                                                       : "changed";
  }
  const std::set<std::string> present(models.begin(), models.end());
  for (const auto& [key, ending] : endings_) {
    if (!present.contains(key.first)) result.gone.push_back(fmt::format("{} on {}", key.first, key.second));
  }
}

}  // namespace twinrun
