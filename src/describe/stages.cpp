#include "describe/stages.h"

#include <algorithm>

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include "describe/boxes.h"

namespace twinrun {
namespace {

Json stage_json(const AppStage& stage) {
  return {{"verdict", to_string(stage.verdict)}, {"reason", stage.reason}, {"cost", stage.cost}};
}

std::string stage_text(const AppStage& stage) {
  const char* word = stage.verdict == Verdict::match      ? "right."
                     : stage.verdict == Verdict::mismatch ? "differs."
                                                          : "not known.";
  return fmt::format("{}{}{}{}", word, stage.reason.empty() ? "" : " ", stage.reason,
                     stage.cost.empty() ? "" : fmt::format("\nBy this stage alone, {}.", stage.cost));
}

}  // namespace

Json json_of(const AppStages& stages) {
  Json json = {{"preprocessing", stage_json(stages.preprocessing)},
               {"network", stage_json(stages.network)},
               {"postprocessing", stage_json(stages.postprocessing)},
               {"result", stage_json(stages.result)}};
  json["reference_recipe"] = stages.reference_recipe;
  json["test_recipe"] = stages.test_recipe;
  json["boxes"] = stages.boxes ? json_of(*stages.boxes) : Json();
  return json;
}

std::vector<Fact> stage_facts(const Comparison& comparison) {
  const AppStages& stages = comparison.stages.value();
  std::vector<Fact> facts = {{"Preprocessing", stage_text(stages.preprocessing)},
                             {"Network", stage_text(stages.network)},
                             {"Postprocessing", stage_text(stages.postprocessing)}};
  const auto advise = [&](const std::string& advice) {
    if (!advice.empty() && std::ranges::count(facts, advice, &Fact::text) == 0) facts.push_back({"Try", advice});
  };
  for (const Cause& cause : comparison.causes) advise(cause.advice);
  for (const NotRun& each : comparison.not_run) advise(each.waived ? "" : each.advice);
  return facts;
}

}  // namespace twinrun
