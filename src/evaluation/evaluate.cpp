#include "evaluation/evaluate.h"

#include <algorithm>
#include <numeric>

#include "core/fail.h"
#include "core/text.h"
#include "data/shard.h"
#include "evaluation/input_dump.h"
#include "evaluation/pass.h"
#include "evaluation/prediction_store.h"
#include "evaluation/scoring/conclusion.h"
#include "evaluation/variants.h"
#include "formats/digest.h"
#include "runtime/spec.h"

namespace twinrun {
namespace {

// A hash of everything that affects the predictions. It is empty if a function or a model is a live Python object,
// which a later run could not recognise.
std::string predictions_fingerprint(const Plan& plan, const EvalOptions& options, const PredictionSource& source,
                                    const Provenance& provenance) {
  const Recipe& recipe = plan.recipe;
  if (is_live_object(recipe.preprocess_function) || is_live_object(recipe.decode_function)) return "";
  std::vector<std::string> parts = options.dataset.overrides;
  parts.insert(parts.end(), {provenance.version, options.dataset.entry, options.levels.symmetric ? "symmetric" : ""});
  for (const FileHash& file : provenance.files) parts.push_back(file.sha256);
  for (const Runner* runner : source.runners()) {
    const BackendSpec& spec = runner->side().spec;
    if (!runner->side().backend->capabilities().loads_file) return "";
    const BackendReport report = runner->report();
    parts.insert(parts.end(), {spec.name, spec.command, report.model, report.version, report.device,
                               std::string(to_string(report.precision.value_or(Precision::fp32)))});
    for (const std::string& word : split_words(spec.command)) {
      if (std::error_code no_path; fs::is_regular_file(word, no_path)) parts.push_back(content_stamp(word));
    }
    // A file that lies on another machine is known only by the hash that its worker reports.
    for (const auto& [key, value] : report.settings) {
      if (key.starts_with("sha256:") || key == "host.cpu") parts.push_back(value);
    }
    for (const auto& [key, value] : spec.options) parts.insert(parts.end(), {key, value});
  }
  parts.push_back(samples_stamp(plan));
  const std::string text = join(parts, "\n");
  return sha256(Tensors{{"", Tensor::view_of(DType::uint8, {std::ssize(text)}, text.data(), nullptr)}});
}

}  // namespace

std::vector<ModelOnBackend> open_evaluated_models(const Recipe& recipe, const EvalOptions& options) {
  std::vector<std::string> specs = options.backends.empty() ? recipe.backends : options.backends;
  // A gate on a known value, a plan of precisions and a shard are each about one model.
  const bool takes_variants = specs.empty() && fs::is_directory(recipe.model) && !options.reference &&
                              !recipe.reference && recipe.references.empty() && options.levels.statistics.empty() &&
                              options.levels.levels.empty() && !options.shard;
  if (specs.empty()) specs.emplace_back();
  std::vector<ModelOnBackend> sides;
  for (const std::string& spec : specs) {
    if (recipe.model.empty() && (spec.empty() || !parse_backend(spec).option("model")))
      fail_input(
          "no model is given. Name it with --model, under `model` in the configuration, or with model= in each back "
          "end");
    sides.push_back(open_model(recipe.model, spec, false, options.settings));
  }
  return takes_variants ? with_variants(sides.front()) : sides;
}

void evaluate(const Plan& plan, PredictionSource& source, const EvalOptions& options, EvalResult& result) {
  std::vector<std::string> labels;
  for (const Runner* runner : source.runners()) labels.push_back(runner->side().label);
  std::optional<InputDump> dump;
  std::optional<PredictionStore> store;
  PassOptions pass{.samples = std::vector<size_t>(plan.dataset.items.size()),
                   .progress = options.settings.progress,
                   .max_drop = options.contrast.max_drop.value_or(0)};
  std::iota(pass.samples.begin(), pass.samples.end(), 0);
  if (!options.dump_inputs.empty()) pass.dump = &dump.emplace(options.dump_inputs, labels);
  if (!options.out.empty())
    pass.store = &store.emplace(folder_of(options.shard, options.out), plan.dataset, labels,
                                predictions_fingerprint(plan, options, source, result.provenance));
  if (options.shard) {
    run_shard(plan, source, pass, options, result);
  } else {
    auto [sets, scored] = run_pass(plan, source, pass, result);
    measure_variants(source, scored, sets, options, result);
    if (dump) std::ranges::copy(dump->publish(), std::back_inserter(result.notes));
    conclude(result, std::move(sets), plan, options);
  }
  // The store is marked as finished only after scoring, so that a run that fails on a misspelt metric can be resumed.
  if (store && result.failures.empty()) store->finish();
}

}  // namespace twinrun
