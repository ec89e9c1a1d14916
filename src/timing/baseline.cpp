#include "timing/baseline.h"

#include <algorithm>
#include <cmath>

#include <nlohmann/json.hpp>

#include "core/arrays.h"
#include "core/fail.h"
#include "core/json.h"
#include "core/text.h"
#include "core/text_file.h"

namespace twinrun {

Baseline::Baseline(const fs::path& path) : path_(path) {
  const Json json = parse_json(read_text(path), path.string());
  try {
    if (json.at("schema_version").get<int>() > schema_version)
      fail_input("{} is from a later twinrun. Upgrade this one", path.string());
    cpu_ = json.at("provenance").at("cpu");
    for (const Json& entry : json.at("results"))
      entries_.push_back({entry.at("name"), entry.at("inputs"), entry.at("in_flight"),
                          entry.at("latency_ms").at("median"), entry.at("runs_per_s")});
  } catch (const Json::exception&) {
    entries_.clear();
  }
  if (entries_.empty() ||
      std::ranges::any_of(entries_, [](const Entry& old) { return old.median_ms <= 0 || old.runs_per_s <= 0; }))
    fail_input("{} holds no times. --baseline takes what twinrun bench --json wrote", path.string());
}

void Baseline::require(const BenchEntry& entry) const {
  const auto old = std::ranges::find(entries_, entry.name, &Entry::name);
  if (old == entries_.end())
    fail_input("{} has no entry '{}'; it has {}. Run the same entries, or give them the same name= in both runs",
               path_.string(), entry.name, quoted_list(names_of(entries_)));
  if (old->inputs != entry.inputs || old->in_flight != entry.in_flight)
    fail_input("{} timed '{}' on {} with {} in flight, and now it is {} with {}. Measure both alike", path_.string(),
               entry.name, old->inputs, old->in_flight, entry.inputs, entry.in_flight);
}

void Baseline::judge(BenchResult& result, double max_slowdown) const {
  for (const BenchEntry& entry : result.results) {
    const Entry& old = *std::ranges::find(entries_, entry.name, &Entry::name);
    const Estimate& median = entry.latency_ms.median;
    const double ratio = entry.in_flight == 1 ? median.value / old.median_ms : old.runs_per_s / entry.runs_per_s;
    const double limit = 1 + max_slowdown;
    const bool is_unclear =
        entry.noisy && !(ratio * median.low / median.value > limit) && !(ratio * median.high / median.value <= limit);
    result.gates.push_back(
        {fmt::format("{} takes {:.3f} times as long as in {}, and {:g} is allowed{}", entry.name, ratio, path_.string(),
                     limit, is_unclear ? "; the run is too noisy to tell" : ""),
         ratio <= limit && !is_unclear});
    result.verdict = std::max(result.verdict.value_or(Verdict::match), is_unclear       ? Verdict::inconclusive
                                                                       : ratio <= limit ? Verdict::match
                                                                                        : Verdict::mismatch);
  }
  for (const Entry& old : entries_) {
    if (std::ranges::count(result.results, old.name, &BenchEntry::name) == 0)
      result.notes.push_back(fmt::format("'{}' of the baseline was not timed.", old.name));
  }
  if (cpu_ != result.provenance.cpu) result.notes.push_back(fmt::format("The baseline is from another CPU: {}.", cpu_));
}

}  // namespace twinrun
