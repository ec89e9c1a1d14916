// The run command. It records a model's outputs, and the rounding noise that diff needs to judge another run by them.
#include <algorithm>
#include <set>

#include <fmt/format.h>

#include "core/arrays.h"
#include "core/progress.h"
#include "data/provenance.h"
#include "data/recording.h"
#include "execution/runner.h"
#include "formats/digest.h"
#include "store/staged_folder.h"
#include "verdict/perturber.h"
#include "verdict/policy.h"

namespace twinrun {
namespace {

std::set<Precision> noise_precisions(const RunOptions& options, Precision own) {
  if (!options.noise) return {};
  std::set<Precision> precisions = {own};
  for (const Precision other :
       options.precisions.empty() ? std::vector{Precision::fp16, Precision::bf16} : options.precisions) {
    precisions.insert(std::max(own, other));
  }
  return precisions;
}

RecordedNoise measure(Perturber& perturber, const std::set<Precision>& precisions, const Tensors& inputs,
                      const Tensors& outputs) {
  RecordedNoise recorded;
  for (const Precision precision : precisions) {
    Noise noise(precision, perturber, inputs);
    noise.set_reference(outputs);
    noise.add_runs_up_to(policy::most_noise_runs);
    if (!noise.measured().empty()) recorded[precision] = noise.measured();
  }
  return recorded;
}

// One run for each conversion that a test side may have had at these precisions.
RecordedYardsticks measure_yardsticks(Perturber& perturber, const std::set<Precision>& precisions,
                                      const OwnPrecision& own, const Tensors& inputs, const Tensors& outputs) {
  std::set<Conversion> conversions;
  for (const Precision precision : precisions) {
    if (is_integer(precision)) {
      conversions.insert({{own.floats, precision, false}, {own.floats, precision, !own.quantized}});
    } else if (precision > Precision::fp32 || own.quantized) {
      conversions.insert({.floats = precision});
      // Many GPUs compute in tf32 unasked, and its noise is that of fp16.
      if (precision == Precision::fp16 && own.floats < Precision::tf32) conversions.insert({.floats = Precision::tf32});
    }
  }
  Noise noise(Precision::fp32, perturber, inputs);
  noise.set_reference(outputs);
  noise.ignore(Padding(inputs, false));
  RecordedYardsticks recorded;
  for (const Conversion& conversion : conversions) recorded[to_string(conversion)] = noise.plain_error(conversion);
  return recorded;
}

bool belongs_to_recording(const std::string& name) {
  return name == "recording.json" || (name.size() >= 6 && name.find_first_not_of("0123456789") == name.npos);
}

}  // namespace

RunResult run(const RunOptions& options) {
  const Settings& settings = options.settings;
  const ModelOnBackend side = open_model(options.model, options.backend, false, settings);
  StagedFolder folder(options.save, "recording.json", "--save");
  report_progress(settings.progress, "Loading");
  Runner runner(side);
  const std::shared_ptr<Runner> rerun = at_full_precision(runner);
  const auto signature = runner.signature();
  const Samples samples =
      open_inputs(options.inputs, signature ? std::vector{*signature} : std::vector<Signature>{}, settings.seed);

  const OwnPrecision& own = runner.own_precision();
  Recording recording{.backend = runner.report(),
                      .model_precision = own.floats,
                      .weight_precision = own.weights,
                      .quantized = own.quantized,
                      .seeded_inputs = samples.seeded,
                      .precision_asked = side.spec.option("precision").has_value(),
                      .full_precision = rerun ? std::optional(rerun->report()) : std::nullopt,
                      .provenance = this_machine()};
  recording.provenance.seed = settings.seed;
  recording.provenance.files = hash_files(side.files());
  recording.provenance.settings = {{"backend", options.backend}};

  // When diff takes this recording as the reference, it uses the full-precision run, unless the user asked for the
  // lower precision. The noise must be measured around the same run.
  const bool rerun_is_reference = rerun && !recording.precision_asked;
  const Precision reference_precision = (rerun_is_reference ? *rerun : runner).lowered_precision().value_or(own.floats);
  const std::set<Precision> precisions = noise_precisions(options, reference_precision);
  Perturber perturber(side, side, settings);
  std::set<Precision> measured;
  RunResult result{.recording = options.save,
                   .backend = recording.backend,
                   .samples = samples.size(),
                   .seeded_inputs = samples.seeded,
                   .notes = samples.notes,
                   .provenance = recording.provenance};
  for (size_t i = 0; i < samples.size(); ++i) {
    report_progress(settings.progress, "Recording", i, samples.size());
    const Sample sample = samples.at(i);
    const Tensors outputs = runner.run(sample.tensors);
    const Tensors precise = rerun ? rerun->run(sample.tensors) : Tensors{};
    recording.samples.push_back({sample.name, sha256(sample.tensors)});
    write_recorded(folder.path(), i, Recorded::inputs, sample.tensors);
    write_recorded(folder.path(), i, Recorded::outputs, outputs);
    if (rerun) write_recorded(folder.path(), i, Recorded::full_precision_outputs, precise);
    const RecordedNoise noise = measure(perturber, precisions, sample.tensors, rerun_is_reference ? precise : outputs);
    write_recorded_noise(folder.path(), i, noise);
    if (!noise.empty())
      write_recorded_yardsticks(
          folder.path(), i,
          measure_yardsticks(perturber, precisions, own, sample.tensors, rerun_is_reference ? precise : outputs));
    for (const auto& [precision, profiles] : noise) measured.insert(precision);
    if (i == 0) std::ranges::transform(outputs, std::back_inserter(result.outputs), port_of);
  }
  result.noise = recording.noise = {measured.begin(), measured.end()};
  write_recording(folder.path(), recording);
  folder.publish(belongs_to_recording);

  if (const auto lowered = runner.lowered_precision(); lowered && rerun) {
    result.notes.push_back(fmt::format("{} computes in {}, so a second run at full precision is recorded too.",
                                       side.label, to_string(*lowered)));
  }
  if (options.noise && measured.empty())
    result.notes.push_back("Noise could not be measured, so diff will use a stated bound: " +
                           perturber.obstacle().reason);
  return result;
}

}  // namespace twinrun
