// Describes the result of bisect as a Document.
#include "twinrun/bisect.h"

#include <algorithm>
#include <cmath>

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include "core/json.h"
#include "core/text.h"
#include "describe/compare_json.h"

namespace twinrun {
namespace {

std::string bisect_fields(const BisectResult& result) {
  Json json = Json::parse(compare_fields(result.located.value_or(CompareResult())));
  json["verdict"] = to_string(result.verdict);
  json["backend"] = result.backend;
  json["candidates"] = result.candidates;
  const auto& change = result.change;
  json["change"] =
      change ? Json{{"before", change->before}, {"after", change->after}, {"skipped", change->skipped}} : Json();
  json["releases"] = Json::array();
  for (const auto& [version, verdict, reason, error] : result.releases)
    json["releases"].push_back({{"version", version},
                                {"verdict", to_string(verdict)},
                                {"reason", reason},
                                {"error", error ? json_number(*error) : Json()}});
  for (const std::string& note : result.notes) json["notes"].push_back(note);
  return dump_json(json);
}

std::string bisect_summary(const BisectResult& result) {
  if (const auto& change = result.change) {
    const bool has_broken =
        std::ranges::find(result.releases, change->after, &TriedRelease::version)->verdict == Verdict::mismatch;
    return fmt::format("The fault {} between {} {}, which {}, and {}, which {}.", has_broken ? "begins" : "ends",
                       result.backend, change->before, has_broken ? "matches" : "mismatches", change->after,
                       has_broken ? "does not" : "matches");
  }
  const auto count = static_cast<size_t>(std::ranges::count(result.releases, result.verdict, &TriedRelease::verdict));
  if (const auto last =
          std::ranges::find(result.releases.rbegin(), result.releases.rend(), Verdict::match, &TriedRelease::verdict);
      result.verdict == Verdict::inconclusive && last != result.releases.rend())
    return fmt::format("{} {} matches, and no later release that was tried gives a verdict.", result.backend,
                       last->version);
  if (result.verdict == Verdict::inconclusive)
    return fmt::format("None of the {} of {} that were tried gave a verdict.",
                       counted(result.releases.size(), "release"), result.backend);
  return fmt::format(
      "The verdict does not change: each release of {} that gave a verdict is a {}, {} of the {} in the range.",
      result.backend, to_string(result.verdict), count, result.candidates);
}

void add_release_bars(std::vector<Figure>& figures, const BisectResult& result) {
  Bars bars{.unit = "log scale", .log = true};
  for (const auto& [version, verdict, reason, error] : result.releases) {
    if (!error) continue;
    bars.bars.push_back(
        {version, std::isnan(*error) ? INFINITY : *error,
         fmt::format("{}{}", std::isnan(*error) ? "" : fmt::format("{:.2g}, ", *error), to_string(verdict)),
         verdict == Verdict::mismatch});
  }
  if (bars.bars.size() > 1 && std::ranges::any_of(bars.bars, [](const Bar& bar) { return bar.value > 0; }))
    figures.push_back({"Error by release", "The relative L2 error of the worst output, against the reference.", bars});
}

Section releases_section(const BisectResult& result) {
  Section section{.verdict = result.verdict, .title = bisect_summary(result)};
  Table& table = section.tables.emplace_back(
      Table{.title = fmt::format("{} of {} tried", result.releases.size(), counted(result.candidates, "release")),
            .columns = {"release", "verdict", "relative L2"}});
  for (const auto& [version, verdict, reason, error] : result.releases) {
    const std::string word(to_string(verdict));
    table.rows.push_back(
        {version, verdict == Verdict::mismatch ? uppercase(word) : word, error ? fmt::format("{:.2g}", *error) : "-"});
    if (!reason.empty()) section.facts.push_back({"Skipped", fmt::format("{}: {}", version, reason)});
  }
  add_release_bars(section.figures, result);
  if (result.change && !result.change->skipped.empty())
    section.facts.push_back({"Note", fmt::format("The change may as well have come with {}, which gave no verdict.",
                                                 join(result.change->skipped, " or "))});
  if (!result.change && result.verdict == Verdict::mismatch)
    section.facts.push_back({"Next", "The export itself may be at fault. `twinrun locate` says where."});
  if (!result.change && result.verdict == Verdict::match && result.releases.size() < result.candidates)
    section.facts.push_back({"Note",
                             "A fault that came and went between two of these would be missed. If you know a "
                             "release that has it, give that as --from or --to."});
  for (const std::string& note : result.notes) section.facts.push_back({"Note", note});
  return section;
}

}  // namespace

Document describe(const BisectResult& result) {
  Document document = result.located ? describe(*result.located) : Document();
  document.job = "bisect";
  document.verdict = result.verdict;
  document.provenance = result.provenance;
  document.summary = bisect_summary(result);
  document.fields = bisect_fields(result);
  document.sections.push_back(releases_section(result));
  document.cases.clear();
  for (const auto& [version, verdict, reason, error] : result.releases)
    document.cases.push_back({result.backend, version, verdict, reason, !reason.empty()});
  return document;
}

}  // namespace twinrun
