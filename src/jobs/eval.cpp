#include "twinrun/eval.h"

#include <algorithm>
#include <numeric>

#include "core/fail.h"
#include "core/progress.h"
#include "core/text.h"
#include "data/provenance.h"
#include "data/shard.h"
#include "evaluation/pass.h"
#include "evaluation/scoring/conclusion.h"
#include "formats/digest.h"
#include "quantization/mixed_precision.h"
#include "runtime/spec.h"

namespace twinrun {
namespace {

std::vector<ModelOnBackend> sides_of(const Recipe& recipe, const EvalOptions& options,
                                     std::vector<std::string>& notes) {
  std::vector<std::string> specs = options.backends.empty() ? recipe.backends : options.backends;
  if (specs.empty()) specs.emplace_back();
  std::vector<ModelOnBackend> sides;
  for (const std::string& spec : specs) {
    if (recipe.model.empty() && (spec.empty() || !parse_backend(spec).option("model")))
      fail_input(
          "no model is given. Name it with --model, under `model` in the configuration, or with model= in each back "
          "end");
    sides.push_back(open_model(recipe.model, spec, false, options.settings));
  }
  if (!has_level_files(options.levels)) return sides;
  ModelConverter converter(options.levels, notes);
  for (const ModelOnBackend& side : std::vector(sides)) {
    if (auto converted = converter.convert(side)) sides.push_back(std::move(*converted));
  }
  converter.require_any_converted();
  return sides;
}

// Whatever decides a prediction. Empty if something cannot be told again later, as a live Python object cannot.
std::string predictions_fingerprint(const Plan& plan, const EvalOptions& options,
                                    const std::vector<Predictor>& predictors, const Provenance& provenance) {
  const Recipe& recipe = plan.recipe;
  if (is_live_object(recipe.preprocess_function) || is_live_object(recipe.decode_function)) return "";
  std::vector<std::string> parts = options.dataset.overrides;
  parts.insert(parts.end(), {provenance.version, options.dataset.entry, options.levels.symmetric ? "symmetric" : ""});
  for (const FileHash& file : provenance.files) parts.push_back(file.sha256);
  for (const Predictor& predictor : predictors) {
    const BackendSpec& spec = predictor.runner().side().spec;
    if (!predictor.runner().side().backend->capabilities().loads_file) return "";
    const BackendReport report = predictor.runner().report();
    parts.insert(parts.end(), {spec.name, spec.command, report.model, report.version, report.device,
                               std::string(to_string(report.precision.value_or(Precision::fp32)))});
    for (const auto& [key, value] : spec.options) parts.insert(parts.end(), {key, value});
  }
  parts.push_back(samples_stamp(plan));
  const std::string text = join(parts, "\n");
  return sha256(Tensors{{"", Tensor::view_of(DType::uint8, {std::ssize(text)}, text.data(), nullptr)}});
}

void require_apart(const fs::path& out, const fs::path& dump) {
  const std::string inner = resolved(out) / "";
  if (inner.starts_with((resolved(dump) / "").string()))
    fail_input("--out {} lies in the folder of --dump-inputs, which is replaced whole. Name another", out.string());
}

}  // namespace

EvalResult eval(const EvalOptions& options) {
  const Settings& settings = options.settings;
  const Plan plan = make_plan(options.dataset);
  const Recipe& recipe = plan.recipe;
  EvalResult result;
  result.notes = recipe.notes;
  const std::vector<ModelOnBackend> sides = sides_of(recipe, options, result.notes);
  const EvalOptions gated = with_gates_of(recipe, options);
  const Contrast& contrast = gated.contrast;
  const std::optional<double> reference = gated.reference;
  if (options.shard) check_shard(*options.shard);
  if (options.shard && !options.dump_inputs.empty())
    fail_input("--dump-inputs shows the first samples, and a shard may not have them. Leave one out");
  if (sides.size() == 1 && contrast.max_drop && !reference)
    fail_input("--max-drop needs something to drop from: a second back end, or a --reference value");
  if (reference && !plan.dataset.has_labels)
    fail_input(
        "--reference is a value on labelled data, and there are no labels. Give --labels, or gate the agreement with "
        "--max-drop");
  if (!options.out.empty() && !options.dump_inputs.empty()) require_apart(options.out, options.dump_inputs);
  if (sides.size() == 1 && !plan.dataset.has_labels && options.out.empty() && options.dump_inputs.empty())
    fail_input(
        "with no labels, back ends are compared with each other, and there is only one. Give --labels, or another "
        "--on");

  result.provenance = this_machine();
  std::ranges::copy(plan.dataset.notes, std::back_inserter(result.notes));
  std::vector<fs::path> files = plan.files;
  files.insert(files.end(), {options.levels.statistics, options.levels.levels});
  for (const ModelOnBackend& side : sides) {
    if (!side.derived) std::ranges::copy(side.files(), std::back_inserter(files));
  }
  auto hashes = std::async(std::launch::async, hash_files, files);
  report_progress(settings.progress, "Loading");
  const Preparer preparer(plan, settings);
  std::vector<Predictor> predictors = load_predictors(plan, sides, settings, result.failures);
  result.provenance.files = hashes.get();

  std::vector<std::string> labels;
  for (const Predictor& predictor : predictors) labels.push_back(predictor.runner().side().label);
  std::optional<InputDump> dump;
  std::optional<PredictionStore> store;
  PassOptions pass{.samples = std::vector<size_t>(plan.dataset.items.size()), .progress = settings.progress};
  std::iota(pass.samples.begin(), pass.samples.end(), 0);
  if (!options.dump_inputs.empty()) pass.dump = &dump.emplace(options.dump_inputs, labels);
  if (!options.out.empty())
    pass.store = &store.emplace(folder_of(options.shard, options.out), plan.dataset, labels,
                                predictions_fingerprint(plan, options, predictors, result.provenance));
  if (options.shard) {
    run_shard(plan, preparer, predictors, pass, gated, result);
  } else {
    std::vector<ScoredSet> sets = run_pass(plan, preparer, predictors, pass, result);
    if (dump) std::ranges::copy(dump->publish(), std::back_inserter(result.notes));
    conclude(result, std::move(sets), plan, gated);
  }
  // Only now, so that a misspelt metric does not cost the predictions.
  if (store && result.failures.empty()) store->finish();
  if (!result.failures.empty()) result.verdict = std::max(result.verdict.value_or(Verdict::match), Verdict::error);
  result.provenance.seed = settings.seed;
  result.provenance.settings = {{"data", recipe.data},
                                {"labels", recipe.labels},
                                {"overrides", join(options.dataset.overrides, "\n")},
                                {"bootstrap", std::to_string(contrast.bootstrap)}};
  return result;
}

}  // namespace twinrun
