// Describes the result of fix as a Document.
#include "twinrun/fix.h"

#include <algorithm>

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include "core/text.h"
#include "describe/compare_json.h"
#include "describe/estimates.h"

namespace twinrun {
namespace {

constexpr size_t most_drawn_repairs = 4;

std::string fix_fields(const FixResult& result) {
  Json json = Json::parse(compare_fields(result.after.value_or(result.before)));
  json["before"] = Json::parse(compare_fields(result.before)).at("comparisons");
  json["output"] = result.output.empty() ? Json() : Json(result.output);
  json["repairs"] = json["remaining"] = json["speeds"] = Json::array();
  for (const Repair& repair : result.repairs)
    json["repairs"].push_back({{"kind", repair.kind}, {"nodes", repair.nodes}, {"detail", repair.detail}});
  for (const auto& [nodes, detail, source] : result.remaining) {
    const Json call = source ? Json{{"call", source->call}, {"file", source->file}, {"line", source->line}} : Json();
    json["remaining"].push_back({{"nodes", nodes}, {"detail", detail}, {"source", call}});
  }
  for (const auto& [backend, cure, detail, speed] : result.speeds)
    json["speeds"].push_back({{"backend", backend}, {"cure", cure}, {"detail", detail}, {"speed", json_of(speed)}});
  json["settings"] = result.settings;
  json["new_samples"] = result.new_samples;
  json["other_sizes"] = result.other_sizes;
  for (const std::string& note : result.notes) json["notes"].push_back(note);
  return dump_json(json);
}

std::string fix_summary(const FixResult& result) {
  if (!result.output.empty()) {
    std::vector<std::string> names;
    for (const Comparison& comparison : result.after->comparisons) names.push_back(comparison.test.name);
    return fmt::format("Wrote {}, which matches on {} after {}.", result.output, join(names, " and "),
                       counted(result.repairs.size(), "repair"));
  }
  if (result.verdict == Verdict::match) return "The model matches already, so nothing was written.";
  if (result.verdict != Verdict::mismatch)
    return result.repairs.empty() ? "There is no verdict to repair, so nothing was written."
                                  : "The repaired model could not be proved, so nothing was written.";
  return fmt::format("Nothing was written: {} could not be repaired.", counted(result.remaining.size(), "fault"));
}

Section repairs_section(const FixResult& result) {
  Section section{.verdict = result.verdict, .title = fix_summary(result)};
  for (const Repair& repair : result.repairs) {
    section.facts.push_back({result.output.empty() ? "Would help" : "Repair", repair.detail});
    if (section.figures.size() >= 2 * most_drawn_repairs) continue;
    if (!repair.before.nodes.empty())
      section.figures.push_back({"Before the repair", "The nodes at fault have the bold frame.", repair.before});
    if (!repair.after.nodes.empty())
      section.figures.push_back(
          {.title = "After the repair", .caption = repair.detail, .shape = repair.after, .is_neutral = true});
  }
  for (const RemainingFault& fault : result.remaining) section.facts.push_back({"Remains", fault.detail});
  if (result.verdict == Verdict::match && result.new_samples > 0) {
    section.facts.push_back(
        {"Proof",
         fmt::format("The {} matches on the given samples, and on {} {}{}.",
                     result.output.empty() ? "model" : "written file", result.new_samples,
                     result.output.empty() ? "more" : "that the search did not use",
                     result.other_sizes == 0 ? "" : fmt::format(", {} of them of other sizes", result.other_sizes))});
  }
  if (!result.settings.empty())
    section.facts.push_back(
        {"Or", fmt::format("The unchanged model is right with --test {}.", join(result.settings, ", or with "))});
  for (const std::string& note : result.notes) section.facts.push_back({"Note", note});
  Table speeds{.title = "Speed against the faulty model; above 1 is faster",
               .columns = {"back end", "cure", "speed (95% interval)"}};
  for (const CureSpeed& each : result.speeds)
    speeds.rows.push_back({each.backend, each.detail, speed_text(each.speed)});
  if (!speeds.rows.empty()) section.tables.push_back(speeds);
  return section;
}

}  // namespace

Document describe(const FixResult& result) {
  CompareResult before = result.before;
  before.job = "fix";
  Document document = describe(before);
  for (Section& section : document.sections) {
    if (!result.repairs.empty()) section.title.insert(0, "before the repair, ");
  }
  std::vector<Fact> blind_spots;
  if (result.after) {
    CompareResult after = *result.after;
    after.job = "fix";
    const Document repaired = describe(after);
    document.cases = repaired.cases;
    document.error = repaired.error;
    // A match is told by the last section, and so is a fault that remains.
    for (const Section& section : repaired.sections) {
      if (section.verdict != Verdict::match && section.verdict != Verdict::mismatch)
        document.sections.push_back(section);
      // What the proof could not have seen belongs beside it.
      for (const Fact& fact : result.output.empty() ? std::vector<Fact>() : section.facts) {
        if ((fact.label == "Sees" || fact.label == "Unreached") &&
            std::ranges::count(blind_spots, fact.text, &Fact::text) == 0)
          blind_spots.push_back(fact);
      }
    }
  }
  for (Case& each : document.cases) {
    if (result.verdict == Verdict::inconclusive) each.verdict = std::max(each.verdict, result.verdict);
  }
  document.sections.push_back(repairs_section(result));
  std::ranges::move(blind_spots, std::back_inserter(document.sections.back().facts));
  document.verdict = result.verdict;
  document.summary = fix_summary(result);
  document.fields = fix_fields(result);
  return document;
}

}  // namespace twinrun
