// Describes the result of the selftest command as a Document.
#include "twinrun/selftest.h"

#include <algorithm>

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include "core/text.h"
#include "describe/common_json.h"
#include "describe/failure_facts.h"

namespace twinrun {
namespace {

Verdict case_verdict(const SelftestCase& each) {
  if (each.outcome == "wrong") return Verdict::mismatch;
  return each.outcome == "error" ? Verdict::error : Verdict::match;
}

Section selftest_section(const BackendSelftest& result) {
  const BackendReport& backend = result.backend;
  std::vector<std::string> counts;
  for (const char* outcome : {"passed", "wrong", "error", "unsupported"}) {
    if (const auto count = std::ranges::count(result.cases, outcome, &SelftestCase::outcome); count > 0)
      counts.push_back(fmt::format("{} {}", count, outcome));
  }
  Section section{.verdict = result.verdict, .title = fmt::format("{}: {}", backend.name, join(counts, ", "))};
  Table others{.columns = {"case", "outcome", "detail"}};
  Table all = others;
  std::vector<SelftestCase> worst_first = result.cases;
  std::ranges::stable_sort(worst_first, std::greater(), case_verdict);
  for (const SelftestCase& each : worst_first) {
    all.rows.push_back(
        {each.name, case_verdict(each) == Verdict::match ? each.outcome : uppercase(each.outcome), each.detail});
    all.details.push_back(each.error ? each.error->message + "\n" + each.error->log : "");
    if (each.outcome != "passed") others.rows.push_back(all.rows.back());
  }
  if (!others.rows.empty()) section.tables = {others};
  section.page_tables = {all};
  if (!backend.version.empty()) {
    std::vector<std::string> details = {backend.version, backend.device};
    if (backend.precision) details.emplace_back(to_string(*backend.precision));
    for (const auto& [key, value] : backend.settings) details.push_back(fmt::format("{}: {}", key, value));
    section.facts.push_back({"Runtime", join(details, "; ")});
  }
  const auto failed = std::ranges::find(result.cases, "error", &SelftestCase::outcome);
  if (failed != result.cases.end() && failed->error)
    std::ranges::copy(failure_facts(*failed->error), std::back_inserter(section.facts));
  return section;
}

}  // namespace

Document describe(const SelftestResult& result) {
  Document document{.job = "selftest", .verdict = result.verdict, .provenance = result.provenance};
  Json results = Json::array();
  for (const BackendSelftest& tested : result.results) {
    Json cases = Json::array();
    for (const SelftestCase& each : tested.cases) {
      cases.push_back({{"name", each.name},
                       {"outcome", each.outcome},
                       {"detail", each.detail},
                       {"error", each.error ? json_of(*each.error) : Json()},
                       {"seconds", each.seconds}});
      document.cases.push_back({tested.backend.name, each.name, case_verdict(each), each.detail,
                                each.outcome == "unsupported", each.seconds});
    }
    results.push_back({{"backend", json_of(tested.backend)}, {"verdict", to_string(tested.verdict)}, {"cases", cases}});
    document.sections.push_back(selftest_section(tested));
  }
  if (document.sections.empty()) document.sections.emplace_back(result.verdict, "no runtime is installed");
  for (const std::string& note : result.notes) document.sections.back().facts.push_back({"Note", note});
  document.fields = dump_json({{"results", results}, {"notes", result.notes}});
  return document;
}

}  // namespace twinrun
