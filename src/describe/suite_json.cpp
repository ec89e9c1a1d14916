#include "describe/suite_json.h"

#include <algorithm>

#include <nlohmann/json.hpp>

#include "describe/common_json.h"

namespace twinrun {

SuiteTotals totals_of(const std::vector<SuiteCase>& cases) {
  const auto count = [&](const char* outcome) {
    return static_cast<size_t>(std::ranges::count(cases, outcome, &SuiteCase::outcome));
  };
  return {count("passed"),
          count("failed"),
          count("xfailed"),
          count("xpassed"),
          count("skipped"),
          static_cast<size_t>(std::ranges::count_if(
              cases, [](const SuiteCase& each) { return each.ending.how == "twinrun_unsupported"; }))};
}

Verdict verdict_of(const SuiteCase& tested) {
  if (tested.outcome == "passed" || tested.outcome == "xfailed" || tested.outcome == "skipped") return Verdict::match;
  const auto& [stage, how] = tested.ending;
  if (stage == "fetch" || how == "absent" || how == "no_reference") return Verdict::error;
  return how == "inconclusive" && tested.expected.empty() ? Verdict::inconclusive : Verdict::mismatch;
}

Json json_of(const SuiteCase& tested) {
  Json culprits = Json::array();
  for (const Culprit& each : tested.culprits)
    culprits.push_back({{"kind", each.kind},
                        {"nodes", each.nodes},
                        {"descriptions", each.descriptions},
                        {"detail", each.detail},
                        {"repro", each.repro}});
  return {{"model", tested.model},
          {"backend", tested.backend},
          {"place", tested.place},
          {"outcome", tested.outcome},
          {"stage", tested.ending.stage},
          {"how", tested.ending.how},
          {"message", tested.message},
          {"log", tested.log},
          {"expected", tested.expected},
          {"version", tested.version},
          {"tags", tested.tags},
          {"culprits", culprits},
          {"before", tested.before ? Json{{"stage", tested.before->stage}, {"how", tested.before->how}} : Json()},
          {"change", tested.change},
          {"seconds", tested.seconds}};
}

SuiteCase case_from_json(const Json& json) {
  const auto ending_in = [](const Json& object) { return Ending{object.at("stage"), object.at("how")}; };
  SuiteCase tested{.model = json.at("model"),
                   .backend = json.at("backend"),
                   .place = json.at("place"),
                   .outcome = json.at("outcome"),
                   .ending = ending_in(json),
                   .message = json.at("message"),
                   .log = json.at("log"),
                   .expected = json.at("expected"),
                   .version = json.at("version"),
                   .tags = json.at("tags"),
                   .before = json.at("before").is_null() ? std::nullopt : std::optional(ending_in(json["before"])),
                   .change = json.at("change"),
                   .seconds = json.at("seconds")};
  for (const Json& each : json.at("culprits"))
    tested.culprits.push_back({.kind = each.at("kind"),
                               .nodes = each.at("nodes"),
                               .descriptions = each.at("descriptions"),
                               .detail = each.at("detail"),
                               .repro = each.at("repro")});
  return tested;
}

Json json_of(const SuiteResult& result) {
  const SuiteTotals totals = totals_of(result.cases);
  Json cases = Json::array();
  for (const SuiteCase& tested : result.cases) cases.push_back(json_of(tested));
  return {{"suite", result.suite},
          {"totals",
           {{"passed", totals.passed},
            {"failed", totals.failed},
            {"xfailed", totals.xfailed},
            {"xpassed", totals.xpassed},
            {"skipped", totals.skipped},
            {"twinrun_unsupported", totals.twinrun_unsupported}}},
          {"backends", result.backends},
          {"shard", result.shard ? json_of(*result.shard) : Json()},
          {"resumed", result.resumed},
          {"seconds", result.seconds},
          {"notes", result.notes},
          {"gone", result.gone},
          {"cases", std::move(cases)}};
}

SuiteResult suite_from_json(const Json& json) {
  SuiteResult result{.suite = json.at("suite"),
                     .backends = json.at("backends"),
                     .gone = json.at("gone"),
                     .shard = json.at("shard").is_null() ? std::nullopt : std::optional(shard_from_json(json["shard"])),
                     .resumed = json.at("resumed"),
                     .seconds = json.at("seconds"),
                     .notes = json.at("notes"),
                     .provenance = provenance_from_json(json.at("provenance"))};
  for (const Json& each : json.at("cases")) result.cases.push_back(case_from_json(each));
  return result;
}

}  // namespace twinrun
