#include "quantization/quantizer.h"

#include <algorithm>
#include <cmath>

#include "core/fail.h"
#include "core/median.h"
#include "core/progress.h"
#include "core/text.h"
#include "core/url.h"
#include "graph/describe.h"
#include "graph/facts.h"
#include "graph/tidy.h"
#include "model/folder.h"
#include "model/format.h"
#include "model/source.h"
#include "quantization/calibrator.h"
#include "quantization/output_error.h"
#include "quantization/tensorrt_cache.h"
#include "runtime/built_ins.h"
#include "runtime/spec.h"
#include "timing/timed_runs.h"

namespace twinrun {
namespace {

// Raising the opset may move the outputs by this relative error. More than that is taken for a change of meaning.
constexpr double most_opset_error = 1e-3;
// Ranking runs one model for each layer, so it gets only this many bytes of inputs.
constexpr size_t ranking_input_bytes = size_t{4} << 20;

}  // namespace

ModelOnBackend open_float_model(const Recipe& recipe, const QuantizeOptions& options) {
  if (recipe.model.empty())
    fail_input("no model is given. Name it with --model, or under `model` in the configuration");
  const std::string spec = options.backend.empty() ? usual_runtime_spec : options.backend;
  const store::Stored model = fetch_model(recipe.model, options.settings, {FormatKind::onnx});
  if (!has_format(fs::is_directory(model.path) ? main_file(model.path, {FormatKind::onnx}) : model.path,
                  FormatKind::onnx))
    fail_input("{} is not an ONNX model, and only those can be lowered. Export it first",
               without_secrets(recipe.model));
  if (parse_backend(spec).option("model"))
    fail_input("--on has model=, and here it runs the models that are made. Leave that out");
  ModelOnBackend side = open_model(recipe.model, spec, false, options.settings);
  if (!side.can_cut()) fail_input("{} cannot run a new ONNX model. Choose another back end with --on", side.label);
  return side;
}

Quantizer::Quantizer(const QuantizeOptions& options, const Plan& plan, const ModelOnBackend& original,
                     QuantizeResult& result)
    : options_(options),
      plan_(plan),
      original_(original),
      result_(result),
      source_(plan, original, options.settings),
      feeder_(*source_.feeder),
      max_drop_(options.contrast.max_drop ? options.contrast.max_drop : plan.recipe.max_drop) {}

// Calibration and ranking load many variants of the model, so they use the default runtime if the user's back end loads
// slowly.
ModelOnBackend Quantizer::fast_side() const {
  const ModelOnBackend side = original_.backend->capabilities().loads_fast
                                  ? original_
                                  : open_model(original_.model, usual_runtime_spec, false, options_.settings);
  return side.with(model());
}

void Quantizer::prepare_model() {
  const LevelFiles& files = options_.levels;
  mixed_ = prepare_mixed_precision(original_, files);
  const Precision default_level = mixed_.choices.default_level.value_or(options_.precision.value_or(Precision::int8));
  mixed_.choices.default_level = default_level;
  result_.precision = options_.precision.value_or(default_level == Precision::fp32 ? Precision::int8 : default_level);
  if (default_level != Precision::fp32 && default_level != result_.precision)
    fail_input("--to is {}, and {} has `default: {}`. Change one", to_string(result_.precision), files.levels.string(),
               to_string(default_level));
  if ((has_calibration_options(options_) || files.symmetric) &&
      graph::quantized_tensors(model(), mixed_.precision_plan()).empty())
    fail_input(
        "--method, --percentile, --weight-bits and --symmetric are for int8, and no layer is to be int8. Leave them "
        "out");
  if (convertible_nodes(model(), result_.precision).empty())
    fail_input("{} has nothing to lower: no {} outside If and Loop", original_.model.string(),
               result_.precision == Precision::int8 ? "float32 convolution or matrix product with stored weights"
                                                    : "float32 arithmetic");
  report_progress(options_.settings.progress, "Loading");
  check_new_opset();
}

// Preparing the graph raises an old opset, and ONNX's version converter silently changes the meaning of some operators.
void Quantizer::check_new_opset() const {
  if (!graph::has_old_opset(original_.onnx()) || graph::has_randomness(model())) return;
  const double error = OutputErrorMeter(fast_side().with(original_.onnx()), feeder_.first(2)).error_of(model());
  if (error > most_opset_error)
    fail_input("raising the opset of {} moves its outputs by {}. Export it with opset 13 or later",
               original_.model.string(), percent_text(error));
}

void Quantizer::score_float_model() {
  // The runtime may take all cores only for arrays. With pictures, decoding needs the other cores.
  if (!plan_.dataset.arrays.empty()) mixed_.side = mixed_.side.alone();
  const auto runner = std::make_shared<Runner>(mixed_.side.with(original_.onnx()));
  evaluator_.emplace(source_, runner, options_.contrast.metric.empty() ? plan_.recipe.metric : options_.contrast.metric,
                     max_drop_.value_or(0), options_.settings);
  result_.backend = runner->report();
  result_.metric = evaluator_->metric();
  result_.lower_is_better = evaluator_->direction().is_lower_better;
  std::ranges::copy(evaluator_->notes(), std::back_inserter(result_.notes));
}

int64_t Quantizer::cache_release() {
  if (!options_.tensorrt_release.empty()) return tensorrt_release_number(options_.tensorrt_release);
  if (original_.backend->capabilities().own_format == format_of(FormatKind::tensorrt_engine).name)
    return tensorrt_release_number(result_.backend.version);
  result_.notes.emplace_back(
      "The calibration cache names TensorRT 10.0.0, and another release may ignore it. Name yours with "
      "--tensorrt-release.");
  return tensorrt_release_number("10.0.0");
}

void Quantizer::calibrate(const std::string& model_sha256) {
  const auto release = options_.tensorrt_cache.empty() ? std::nullopt : std::optional(cache_release());
  if (options_.levels.statistics.empty()) {
    mixed_.calibration = Calibrator(options_, plan_, feeder_)
                             .calibrate(mixed_, fast_side(), evaluator_->search_samples(), result_.notes);
    mixed_.calibration.model_sha256 = model_sha256;
  }
  check_statistics(mixed_.calibration, original_, graph::quantized_tensors(model(), mixed_.precision_plan()),
                   result_.notes);
  if (!options_.save_statistics.empty()) write_statistics(options_.save_statistics, mixed_.calibration, model());
  if (release) write_tensorrt_cache(options_.tensorrt_cache, mixed_.calibration, *release);
  result_.method = mixed_.calibration.method;
  result_.weight_bits = mixed_.calibration.weight_bits;
  result_.calibration_samples = mixed_.calibration.samples;
}

void Quantizer::choose_precisions() {
  if (!options_.output.empty() && !mixed_.converts_any())
    fail_input("the levels and the ranges leave every layer in fp32, so {} would be the same model",
               options_.output.string());
  timed_inputs_ = feeder_.first(1).front();
  Tuner tuner(mixed_, fast_side(), *evaluator_, timed_inputs_, options_.settings.progress);
  const double float_value = evaluator_->float_scorer().values(evaluator_->all()).front();
  const bool can_fail = max_drop_ &&
                        (result_.lower_is_better ? std::isfinite(float_value) : float_value > *max_drop_) &&
                        evaluator_->inconclusive_reason().empty();
  const auto make_meter = [&] {
    return OutputErrorMeter(fast_side(), feeder_, evaluator_->search_samples(), ranking_input_bytes);
  };
  const auto found = can_fail ? tuner.search(*max_drop_, make_meter) : Reverted{};
  reverted_ = found.value_or(Reverted{});
  record_outcomes(tuner);
  if (can_fail) {
    record_gate(found.has_value());
  } else if (max_drop_) {
    mark_gate_inconclusive(float_value);
  }
  result_.steps = tuner.steps();
  list_layers(tuner.sensitivities());
}

void Quantizer::record_outcomes(Tuner& tuner) {
  const Scorer& after = tuner.scorer_of(reverted_);
  result_.all = evaluator_->outcome(after, evaluator_->all(), options_.contrast.bootstrap);
  if (evaluator_->search_samples().size() < result_.all.samples)
    result_.held_out = evaluator_->outcome(after, evaluator_->held_out_subset(), options_.contrast.bootstrap);
  result_.held_out_was_used = result_.held_out && tuner.used_all_samples();
}

void Quantizer::mark_gate_inconclusive(double float_value) {
  result_.verdict = Verdict::inconclusive;
  const std::string low =
      fmt::format("{} of the float model is {}", result_.metric,
                  std::isnan(float_value) ? "undefined on these samples"
                                          : fmt::format("{:.4f}, and may drop by {:g}", float_value, *max_drop_));
  result_.notes.push_back(
      fmt::format("The gate shows nothing: {}. Check the labels and the preprocessing, or choose another --metric.",
                  evaluator_->inconclusive_reason().empty() ? low : evaluator_->inconclusive_reason()));
}

void Quantizer::record_gate(bool holds) {
  result_.verdict = holds ? Verdict::match : Verdict::mismatch;
  result_.gates.push_back(
      {holds ? fmt::format("{} {} on all {}, and {:g} is allowed{}", result_.metric,
                           evaluator_->direction().loss_text(result_.all.drop.value),
                           counted(result_.all.samples, "sample"), *max_drop_,
                           interval_caveat(result_.all.drop.low, result_.all.drop.high, *max_drop_))
             : fmt::format("a {} of {:g} in {} is out of reach: no step that keeps a layer in {} stays within it",
                           result_.lower_is_better ? "rise" : "drop", *max_drop_, result_.metric,
                           to_string(result_.precision)),
       holds});
  if (*max_drop_ > 0 && static_cast<double>(result_.all.samples) * *max_drop_ < 1 && result_.metric != cosine_metric &&
      !result_.lower_is_better)
    result_.notes.push_back(fmt::format("With {}, one of them can weigh more than the drop that is allowed. Give more.",
                                        counted(result_.all.samples, "sample")));
}

// The word by which the result explains a layer's precision. It is empty for a layer that simply has the default.
std::string Quantizer::reason_for(size_t node, Precision level) const {
  if (reverted_.contains(node)) return "harm";
  if (mixed_.choices.by_node.contains(node)) return "levels";
  if (level == Precision::fp32 && mixed_.choices.default_level == Precision::fp16) return "range";
  return "";
}

void Quantizer::list_layers(const std::map<size_t, double>& sensitivities) {
  const std::vector<Precision> levels = mixed_.precision_plan(reverted_).levels;
  for (const size_t node : convertible_nodes(model(), result_.precision))
    result_.layers.push_back({model().nodes()[node].name, graph::describe(model(), node), levels[node],
                              reason_for(node, levels[node]),
                              sensitivities.contains(node) ? std::optional(sensitivities.at(node)) : std::nullopt});
}

void Quantizer::write_files() {
  if (!options_.save_levels.empty()) {
    LevelChoices choices = mixed_.choices;
    const graph::PrecisionPlan precision_plan = mixed_.precision_plan(reverted_);
    for (const size_t node : convertible_nodes(model(), result_.precision))
      choices.by_node[node] = precision_plan.levels[node];
    write_levels(options_.save_levels, choices, model());
  }
  if (options_.output.empty()) return;
  mixed_.model(reverted_).save(options_.output);
  result_.output = options_.output;
  for (const fs::path& file : graph::Model::load(options_.output).files()) result_.bytes_after += fs::file_size(file);
}

void Quantizer::measure_speed() {
  const graph::Model converted = mixed_.model(reverted_);
  Runner before(original_.alone());
  Runner after(original_.alone().with(converted));
  const std::vector<Measurements> measurements = time_interleaved({{&before, timed_inputs_}, {&after, timed_inputs_}},
                                                                  {.time_limit_s = 1}, options_.settings.progress);
  for (const Measurements& each : measurements) {
    if (each.error) return result_.notes.push_back("The models could not be timed: " + each.error->message);
  }
  result_.latency_ms_before = 1000 * median(measurements[0].runs_s());
  result_.latency_ms_after = 1000 * median(measurements[1].runs_s());
  result_.speed = relative_speed(measurements[0], measurements[1]);
  if (result_.speed->value < 1 || !is_significant(*result_.speed))
    result_.notes.push_back(fmt::format("{} is {} on this machine with {}: what it buys here is size.",
                                        to_string(result_.precision),
                                        is_significant(*result_.speed) ? "slower" : "no faster", original_.label));
}

}  // namespace twinrun
