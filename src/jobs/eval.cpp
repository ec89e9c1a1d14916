#include "twinrun/eval.h"

#include <algorithm>
#include <future>

#include "core/fail.h"
#include "core/progress.h"
#include "core/text.h"
#include "data/provenance.h"
#include "data/shard.h"
#include "evaluation/evaluate.h"
#include "evaluation/prepared_predictions.h"
#include "evaluation/scoring/conclusion.h"
#include "graph/facts.h"
#include "quantization/mixed_precision.h"
#include "text/text_predictions.h"

namespace twinrun {
namespace {

void require_apart(const fs::path& out, const fs::path& dump) {
  const std::string inner = resolved(out) / "";
  if (inner.starts_with((resolved(dump) / "").string()))
    fail_input("--out {} lies in the folder of --dump-inputs, which is replaced whole. Name another", out.string());
}

void check_eval_options(const EvalOptions& options, const Plan& plan, size_t backends) {
  if (options.shard) check_shard(*options.shard);
  if (options.shard && !options.dump_inputs.empty())
    fail_input("--dump-inputs shows the first samples, and a shard may not have them. Leave one out");
  if (backends == 1 && options.contrast.max_drop && !options.reference)
    fail_input("--max-drop needs something to drop from: a second back end, or a --reference value");
  const bool is_perplexity = plan.dataset.task == Task::language_model &&
                             (options.contrast.metric.empty() || options.contrast.metric == "perplexity");
  if (options.reference && (is_perplexity ? *options.reference < 1 : *options.reference > 1))
    fail_input("--reference is {:g}; it takes {}", *options.reference,
               is_perplexity ? "a perplexity, which is 1 or more" : "a number from 0 to 1, so 0.76 for 76%");
  if (backends == 1 && plan.dataset.task == Task::embedding && options.out.empty())
    fail_input("embeddings are compared between back ends, and there is only one. Give another --on");
  if (options.reference && !plan.dataset.has_labels)
    fail_input(
        "--reference is a value on labelled data, and there are no labels. Give --labels, or gate the agreement with "
        "--max-drop");
  if (!options.out.empty() && !options.dump_inputs.empty()) require_apart(options.out, options.dump_inputs);
  if (backends == 1 && !plan.dataset.has_labels && options.out.empty() && options.dump_inputs.empty())
    fail_input(
        "with no labels, back ends are compared with each other, and there is only one. Give --labels, or another "
        "--on");
}

}  // namespace

EvalResult eval(const EvalOptions& options) {
  const Settings& settings = options.settings;
  const Plan given = make_plan(options.dataset);
  const Recipe& recipe = given.recipe;
  const bool is_text = takes_text_or_sound(given.dataset.task);
  EvalResult result;
  result.notes = recipe.notes;
  std::vector<ModelOnBackend> sides = open_evaluated_models(recipe, options);
  if (has_level_files(options.levels)) add_converted_models(sides, options.levels, result.notes);
  for (const ModelOnBackend& side : sides) {
    for (const std::string& name : side.graph ? graph::unread_inputs(*side.graph) : std::vector<std::string>())
      result.notes.push_back(fmt::format("Unreached: {}: the model on {} never reads this input.", name, side.label));
  }
  const auto text = is_text ? std::make_unique<TextTask>(given, sides, settings) : nullptr;
  const Plan& plan = text ? text->plan() : given;
  const EvalOptions gated = with_gates_of(recipe, options);
  check_eval_options(gated, plan, sides.size());

  result.provenance = this_machine();
  std::ranges::copy(plan.dataset.notes, std::back_inserter(result.notes));
  std::vector<fs::path> files = plan.files;
  files.insert(files.end(), {options.levels.statistics, options.levels.levels});
  for (const ModelOnBackend& side : sides) {
    if (!side.derived) std::ranges::copy(side.files(), std::back_inserter(files));
  }
  if (text) std::ranges::copy(text->files(), std::back_inserter(files));
  auto hashes = std::async(std::launch::async, hash_files, files);
  report_progress(settings.progress, "Loading");
  const auto source = text ? text_predictions(*text, sides, result.failures)
                           : prepared_predictions(plan, sides, settings, result.failures);
  result.provenance.files = hashes.get();
  evaluate(plan, *source, gated, result);
  if (!result.failures.empty()) result.verdict = std::max(result.verdict.value_or(Verdict::match), Verdict::error);
  result.provenance.seed = settings.seed;
  result.provenance.settings = {{"data", recipe.data},
                                {"labels", recipe.labels},
                                {"overrides", join(options.dataset.overrides, "\n")},
                                {"bootstrap", std::to_string(options.contrast.bootstrap)}};
  return result;
}

}  // namespace twinrun
