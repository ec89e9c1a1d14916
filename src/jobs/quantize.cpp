#include "twinrun/quantize.h"

#include <algorithm>

#include "core/fail.h"
#include "core/median.h"
#include "core/progress.h"
#include "core/text.h"
#include "core/url.h"
#include "data/provenance.h"
#include "graph/describe.h"
#include "graph/facts.h"
#include "graph/tidy.h"
#include "model/format.h"
#include "model/source.h"
#include "quantization/calibrator.h"
#include "quantization/tuner.h"
#include "runtime/built_ins.h"
#include "timing/timed_runs.h"

namespace twinrun {
namespace {

bool has_calibration_options(const QuantizeOptions& options) {
  return !options.method.empty() || options.weight_bits || options.percentile;
}

void check_options(const QuantizeOptions& options, const std::vector<fs::path>& read_files) {
  if (options.precision && options.precision != Precision::int8 && options.precision != Precision::fp16)
    fail_input("--to is {}; it takes int8 or fp16", to_string(*options.precision));
  if (!options.method.empty() && std::ranges::count(calibration_methods, options.method) == 0)
    fail_input("the method is '{}'; there are {}", options.method, quoted_list(calibration_methods));
  if ((has_calibration_options(options) || options.calibration_samples) && !options.levels.statistics.empty())
    fail_input("--statistics has the ranges and the weights' bits already. Edit that file, or leave it out");
  if (options.percentile && !options.method.empty() && options.method != "percentile")
    fail_input("--percentile does nothing for the method {}. Leave one out", options.method);
  if (options.weight_bits && options.weight_bits != 7 && options.weight_bits != 8)
    fail_input("weights have 7 or 8 bits, not {}", *options.weight_bits);
  std::vector<fs::path> written = {options.output, options.save_statistics, options.save_levels,
                                   options.tensorrt_cache};
  std::erase(written, fs::path());
  if (written.empty()) fail_input("nothing would be written. Name the new model with -o, or give --save-statistics");
  if (!options.output.empty() && !has_format(options.output, FormatKind::onnx))
    fail_input("-o is {}; the name of an ONNX model ends in .onnx", options.output.string());
  for (size_t i = 0; i < written.size(); ++i) {
    std::error_code absent;
    if (std::ranges::any_of(read_files, [&](const fs::path& file) { return fs::equivalent(file, written[i], absent); }))
      fail_input("{} is read, and would be written over. Choose another name", written[i].string());
    if (std::ranges::any_of(std::span(written).first(i), [&](const fs::path& file) {
          return fs::weakly_canonical(fs::absolute(file)) == fs::weakly_canonical(fs::absolute(written[i]));
        }))
      fail_input("{} is named for two outputs. Choose another name for one", written[i].string());
    check_writable(written[i]);
  }
}

ModelOnBackend float_side(const Recipe& recipe, const QuantizeOptions& options) {
  if (recipe.model.empty())
    fail_input("no model is given. Name it with --model, or under `model` in the configuration");
  const std::string spec = options.backend.empty() ? usual_runtime_spec : options.backend;
  const store::Stored model = fetch_model(recipe.model, options.settings);
  if (!has_format(model.path, FormatKind::onnx))
    fail_input("{} is not an ONNX model, and only those can be lowered. Export it first",
               without_secrets(recipe.model));
  if (parse_backend(spec).option("model"))
    fail_input("--on has model=, and here it runs the models that are made. Leave that out");
  ModelOnBackend side = open_model(recipe.model, spec, false, options.settings);
  if (!side.can_cut()) fail_input("{} cannot run a new ONNX model. Choose another back end with --on", side.label);
  return side;
}

class Quantizer {
 public:
  explicit Quantizer(const QuantizeOptions& options)
      : options_(options),
        plan_(make_plan(options.dataset)),
        original_(float_side(plan_.recipe, options)),
        preparer_(plan_, options.settings),
        feeder_(plan_, preparer_, original_.onnx().inputs(), original_.model),
        max_drop_(options.contrast.max_drop ? options.contrast.max_drop : plan_.recipe.max_drop) {}

  QuantizeResult run() {
    read_files();
    const Settings& settings = options_.settings;
    report_progress(settings.progress, "Loading");
    check_new_opset();
    // Pictures keep the other cores busy.
    if (!plan_.dataset.arrays.empty()) mixed_.side = mixed_.side.alone();
    const auto runner = std::make_shared<Runner>(mixed_.side.with(original_.onnx()));
    AccuracyEvaluator evaluator(plan_, preparer_, feeder_, runner,
                                options_.contrast.metric.empty() ? plan_.recipe.metric : options_.contrast.metric,
                                settings);
    result_.backend = runner->report();
    result_.metric = evaluator.metric();
    std::ranges::copy(evaluator.notes(), std::back_inserter(result_.notes));
    if (options_.levels.statistics.empty()) {
      mixed_.calibration = Calibrator(options_, plan_, feeder_)
                               .calibrate(mixed_, fast_side(), evaluator.search_samples(), result_.notes);
      mixed_.calibration.model_sha256 = result_.provenance.files.front().sha256;
    }
    check_statistics(mixed_.calibration, original_, graph::quantized_tensors(model(), mixed_.precision_plan()),
                     result_.notes);
    if (!options_.save_statistics.empty()) write_statistics(options_.save_statistics, mixed_.calibration, model());
    if (!options_.tensorrt_cache.empty()) write_tensorrt_cache(options_.tensorrt_cache, mixed_.calibration);
    result_.method = mixed_.calibration.method;
    result_.weight_bits = mixed_.calibration.weight_bits;
    result_.calibration_samples = mixed_.calibration.samples;

    if (!options_.output.empty() && !mixed_.converts_any())
      fail_input("the levels and the ranges leave every layer in fp32, so {} would be the same model",
                 options_.output.string());
    const Tensors timed = feeder_.first(1).front();
    Tuner tuner(mixed_, fast_side(), evaluator, timed, settings.progress);
    const Reverted reverted = choose(evaluator, tuner);
    result_.steps = tuner.steps();
    list_layers(reverted, tuner.sensitivities());
    if (result_.verdict.value_or(Verdict::match) != Verdict::match) return result_;
    write(reverted);
    time(mixed_.model(reverted), timed);
    return result_;
  }

 private:
  const graph::Model& model() const { return mixed_.side.onnx(); }

  // Statistics and harm need many models, which only ONNX Runtime loads fast enough.
  ModelOnBackend fast_side() const {
    const ModelOnBackend side = original_.backend->capabilities().loads_fast
                                    ? original_
                                    : open_model(original_.model, usual_runtime_spec, false, options_.settings);
    return side.with(model());
  }

  void read_files() {
    const LevelFiles& files = options_.levels;
    std::vector<fs::path> read = original_.files();
    read.insert(read.end(), plan_.files.begin(), plan_.files.end());
    read.insert(read.end(), {files.statistics, files.levels});
    result_ = {.notes = plan_.recipe.notes, .provenance = this_machine()};
    result_.provenance.files = hash_files(read);
    read.push_back(plan_.recipe.data);
    check_options(options_, read);
    for (const fs::path& file : original_.onnx().files()) result_.bytes_before += fs::file_size(file);
    std::ranges::copy(plan_.dataset.notes, std::back_inserter(result_.notes));
    result_.provenance.seed = options_.settings.seed;
    result_.provenance.settings = {
        {"data", plan_.recipe.data}, {"method", options_.method}, {"symmetric", files.symmetric ? "yes" : "no"}};

    mixed_ = prepare_mixed_precision(original_, files);
    const Precision default_level = mixed_.choices.default_level.value_or(options_.precision.value_or(Precision::int8));
    mixed_.choices.default_level = default_level;
    result_.precision = options_.precision.value_or(default_level == Precision::fp32 ? Precision::int8 : default_level);
    if (default_level != Precision::fp32 && default_level != result_.precision)
      fail_input("--to is {}, and {} has `default: {}`. Change one", to_string(result_.precision),
                 files.levels.string(), to_string(default_level));
    if ((has_calibration_options(options_) || files.symmetric) &&
        graph::quantized_tensors(model(), mixed_.precision_plan()).empty())
      fail_input(
          "--method, --percentile, --weight-bits and --symmetric are for int8, and no layer is to be int8. Leave them "
          "out");
    if (convertible_nodes(model(), result_.precision).empty())
      fail_input("{} has nothing to lower: no {} outside If and Loop", original_.model.string(),
                 result_.precision == Precision::int8 ? "float32 convolution or matrix product with stored weights"
                                                      : "float32 arithmetic");
  }

  // ONNX's converter changes the meaning of some operators without a word.
  void check_new_opset() const {
    if (!graph::has_old_opset(original_.onnx()) || graph::has_randomness(model())) return;
    const double error = OutputErrorMeter(fast_side().with(original_.onnx()), feeder_.first(2)).error_of(model());
    if (error > 1e-3)
      fail_input("raising the opset of {} moves its outputs by {}. Export it with opset 13 or later",
                 original_.model.string(), percent_text(error));
  }

  Reverted choose(AccuracyEvaluator& evaluator, Tuner& tuner) {
    const double before = evaluator.float_scorer().values(evaluator.all()).front();
    const bool can_fail = max_drop_ && before > *max_drop_ && evaluator.inconclusive_reason().empty();
    const auto found =
        can_fail
            ? tuner.search(
                  *max_drop_,
                  [&] { return OutputErrorMeter(fast_side(), feeder_, evaluator.search_samples(), size_t{4} << 20); })
            : Reverted{};
    const Reverted reverted = found.value_or(Reverted{});
    const Scorer& after = tuner.scorer_of(reverted);
    result_.all = evaluator.outcome(after, evaluator.all(), options_.contrast.bootstrap);
    if (evaluator.search_samples().size() < result_.all.samples)
      result_.held_out = evaluator.outcome(after, evaluator.held_out_subset(), options_.contrast.bootstrap);
    result_.held_out_was_used = result_.held_out && tuner.used_all_samples();
    if (!max_drop_) return reverted;
    if (!can_fail) {
      result_.verdict = Verdict::inconclusive;
      const std::string low =
          fmt::format("{} of the float model is {}", result_.metric,
                      std::isnan(before) ? "undefined on these samples"
                                         : fmt::format("{:.4f}, and may drop by {:g}", before, *max_drop_));
      result_.notes.push_back(
          fmt::format("The gate shows nothing: {}. Check the labels and the preprocessing, or choose another --metric.",
                      evaluator.inconclusive_reason().empty() ? low : evaluator.inconclusive_reason()));
      return reverted;
    }
    result_.verdict = found ? Verdict::match : Verdict::mismatch;
    result_.gates.push_back(
        {found ? fmt::format("{} drops by {:.4f} on all {}, and {:g} is allowed", result_.metric,
                             std::max(result_.all.drop.value, 0.0), counted(result_.all.samples, "sample"), *max_drop_)
               : fmt::format("a drop of {:g} in {} is out of reach: no step that keeps a layer in {} stays within it",
                             *max_drop_, result_.metric, to_string(result_.precision)),
         found.has_value()});
    if (*max_drop_ > 0 && static_cast<double>(result_.all.samples) * *max_drop_ < 1 && result_.metric != "cosine")
      result_.notes.push_back(
          fmt::format("With {}, one of them can weigh more than the drop that is allowed. Give more.",
                      counted(result_.all.samples, "sample")));
    return reverted;
  }

  void list_layers(const Reverted& reverted, const std::map<size_t, double>& sensitivities) {
    const graph::PrecisionPlan precision_plan = mixed_.precision_plan(reverted);
    for (const size_t node : convertible_nodes(model(), result_.precision)) {
      const bool is_out_of_range =
          precision_plan.levels[node] == Precision::fp32 && mixed_.choices.default_level == Precision::fp16;
      result_.layers.push_back({model().nodes()[node].name, graph::describe(model(), node), precision_plan.levels[node],
                                reverted.contains(node)                 ? "harm"
                                : mixed_.choices.by_node.contains(node) ? "levels"
                                : is_out_of_range                       ? "range"
                                                                        : "",
                                sensitivities.contains(node) ? std::optional(sensitivities.at(node)) : std::nullopt});
    }
  }

  void write(const Reverted& reverted) {
    if (!options_.save_levels.empty()) {
      LevelChoices choices = mixed_.choices;
      const graph::PrecisionPlan precision_plan = mixed_.precision_plan(reverted);
      for (const size_t node : convertible_nodes(model(), result_.precision))
        choices.by_node[node] = precision_plan.levels[node];
      write_levels(options_.save_levels, choices, model());
    }
    if (options_.output.empty()) return;
    mixed_.model(reverted).save(options_.output);
    result_.output = options_.output;
    for (const fs::path& file : graph::Model::load(options_.output).files()) result_.bytes_after += fs::file_size(file);
  }

  void time(const graph::Model& converted, const Tensors& inputs) {
    Runner before(original_.alone());
    Runner after(original_.alone().with(converted));
    const std::vector<Measurements> measurements =
        time_interleaved({{&before, inputs}, {&after, inputs}}, {.time_limit_s = 1}, options_.settings.progress);
    for (const Measurements& each : measurements) {
      if (each.error) return result_.notes.push_back("The models could not be timed: " + each.error->message);
    }
    result_.latency_ms_before = 1000 * median(measurements[0].runs_s());
    result_.latency_ms_after = 1000 * median(measurements[1].runs_s());
    result_.speed = relative_speed(measurements[0], measurements[1]);
    if (result_.speed->value < 1)
      result_.notes.push_back(fmt::format("{} is {} on this machine with {}: what it buys here is size.",
                                          to_string(result_.precision),
                                          is_significant(*result_.speed) ? "slower" : "no faster", original_.label));
  }

  const QuantizeOptions& options_;
  Plan plan_;
  ModelOnBackend original_;
  Preparer preparer_;
  Feeder feeder_;
  std::optional<double> max_drop_;
  MixedPrecisionModel mixed_;
  QuantizeResult result_;
};

}  // namespace

QuantizeResult quantize(const QuantizeOptions& options) { return Quantizer(options).run(); }

}  // namespace twinrun
