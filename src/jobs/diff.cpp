// diff: judges recordings and saved tensors as compare judges live runs.
#include <algorithm>

#include "core/arrays.h"
#include "core/fail.h"
#include "core/text.h"
#include "data/recording.h"
#include "jobs/causes/explain.h"
#include "jobs/engine/trial.h"
#include "jobs/provenance.h"

namespace twinrun {
namespace {

struct Saved {
  fs::path path;
  std::optional<Recording> recording;
  Samples outputs;
  std::optional<Samples> rerun;

  BackendReport report() const { return recording ? recording->backend : BackendReport{.name = path}; }
};

Saved open_saved(const fs::path& path, const Reading& reading) {
  Saved saved{.path = path, .outputs = list_samples(path, reading)};
  if (!is_recording(path)) return saved;
  const Recording& recording = saved.recording.emplace(read_recording(path));
  if (recording.full_precision) saved.rerun = recorded_samples(path, recording, Recorded::full_precision_outputs);
  return saved;
}

// Raw files take what the options do not say from the other side's only tensor.
std::vector<Port> raw_ports(const DiffOptions& options, const fs::path& other) {
  Port port{.dtype = options.dtype};
  try {
    const Tensors tensors = list_samples(other, {.outputs = true}).at(0).tensors;
    if (tensors.size() == 1)
      port = {.dtype = options.dtype.value_or(tensors[0].tensor.dtype()), .axes = port_of(tensors[0]).axes};
  } catch (const Error&) {
    port.axes.reset();  // The other side is raw too, or its own reading will say what is wrong with it.
  }
  if (options.shape) {
    std::vector<Axis> axes;
    for (const int64_t size : *options.shape) axes.push_back({.size = size});
    port.axes = axes;
  }
  return {port};
}

std::vector<std::string> stems_of(const Samples& samples) {
  std::vector<std::string> stems;
  for (const auto& source : samples.sources) stems.push_back(fs::path(source.name).stem());
  return stems;
}

// For each sample of the reference, its place on the test side.
std::vector<size_t> pair_samples(const Saved& reference, const Saved& test, std::vector<std::string>& notes) {
  const size_t count = reference.outputs.size();
  if (count != test.outputs.size()) {
    fail_input("{} has {} and {} has {}. Both need the same samples", reference.path.string(), counted(count, "sample"),
               test.path.string(), test.outputs.size());
  }
  std::vector<std::string> ours = stems_of(reference.outputs);
  std::vector<std::string> theirs = stems_of(test.outputs);
  const bool recorded = reference.recording && test.recording;
  for (size_t i = 0; recorded && i < count; ++i) {
    ours[i] = reference.recording->samples[i].inputs_sha256;
    theirs[i] = test.recording->samples[i].inputs_sha256;
  }
  std::multimap<std::string, size_t> places;
  for (size_t i = 0; i < count; ++i) places.emplace(theirs[i], i);
  std::vector<size_t> order;
  for (const std::string& key : ours) {
    const auto place = places.lower_bound(key);
    if (place != places.end() && place->first == key) order.push_back(places.extract(place).mapped());
  }
  if (order.size() == count) return order;
  if (!recorded && !order.empty()) {
    fail_input("only {} of the {} samples have the same name on both sides. Both need the same samples", order.size(),
               count);
  }
  if (!recorded && count > 1)
    notes.emplace_back("The samples have other names on the two sides, and are paired in the order of their names.");
  order.resize(count);
  for (size_t i = 0; i < count; ++i) order[i] = i;
  return order;
}

// A model with narrower inputs is given the same values, rounded.
void require_same_inputs(const Sample& reference, const Tensors& test, const fs::path& path) {
  const auto is_rounded = [](const NamedTensor& a, const NamedTensor& b) {
    return identical(astype(a.tensor, b.tensor.dtype()), b.tensor) ||
           identical(astype(b.tensor, a.tensor.dtype()), a.tensor);
  };
  if (!std::ranges::is_permutation(reference.tensors, test, is_rounded)) {
    fail_input("the two runs had different inputs, first in {}. Record the second with --inputs {}", reference.name,
               path.string());
  }
}

Tensors with_names(Tensors tensors) {
  for (size_t i = 0; i < tensors.size(); ++i) {
    if (tensors[i].name.empty()) tensors[i].name = fmt::format("output_{}", i);
  }
  return tensors;
}

std::optional<Precision> lowered_in(const std::optional<BackendReport>& run, Precision own) {
  return run && run->precision > own ? run->precision : std::nullopt;
}

Precisions precisions_of(const Saved& reference, const Saved& test) {
  Precisions precisions;
  if (const auto& recording = reference.recording) {
    precisions.reference = {recording->model_precision, recording->weight_precision, recording->quantized};
    precisions.reference_lowered = lowered_in(recording->backend, recording->model_precision);
  } else {
    precisions.reference.floats = Precision::fp64;
    for (const NamedTensor& named : reference.outputs.at(0).tensors) {
      if (is_float(named.tensor.dtype()))
        precisions.reference.floats = std::max(precisions.reference.floats, precision_of(named.tensor.dtype()));
    }
    // NumPy widens to doubles at every turn, so their type does not show that a model computed in them.
    precisions.reference.floats = std::max(precisions.reference.floats, Precision::fp32);
  }
  // Bare tensors cannot widen their own tolerance by being of a narrower type.
  precisions.test = precisions.reference;
  if (const auto& recording = test.recording) {
    precisions.test = {recording->model_precision, recording->weight_precision, recording->quantized};
    precisions.test_lowered = lowered_in(recording->backend, recording->model_precision);
    precisions.rerun_lowered = lowered_in(recording->full_precision, recording->model_precision);
    precisions.has_rerun = test.rerun.has_value();
    precisions.lowering_asked = recording->precision_asked;
  }
  const auto hash_of = [](const Saved& saved) {
    return saved.recording && !saved.recording->provenance.files.empty() ? saved.recording->provenance.files[0].sha256
                                                                         : "";
  };
  precisions.same_model = hash_of(reference) == hash_of(test);
  if (precisions.only_test_is_quantized() && (!test.recording || test.recording->noise.empty()))
    precisions.test = {.weights = Precision::int8};
  return precisions;
}

// Measured noise may be finer than a printed number shows. The stated bound is not.
Noise with_printing_error(const Noise& noise, const Tensors& expected, int digits) {
  std::map<std::string, Spread> spreads = noise.measured();
  for (auto& [name, spread] : spreads) {
    const Tensor* reference = find(expected, name);
    if (reference != nullptr)
      widen(spread,
            rounding_spread(*reference, Precision::fp32, std::pow(10.0, -digits) / rounding_unit(Precision::fp32)));
  }
  return Noise(noise.precision(), spreads);
}

Noise stored_noise(const Saved& saved, size_t sample, const Rule& rule, const std::vector<Pair>& renamed) {
  std::map<std::string, Spread> spreads;
  if (saved.recording && !saved.recording->noise.empty()) {
    RecordedNoise recorded = read_recorded_noise(saved.path, sample);
    // The two have the same number of digits.
    const bool as_fp16 = rule.precision == Precision::tf32 && !recorded.contains(Precision::tf32);
    spreads = recorded[as_fp16 ? Precision::fp16 : rule.precision];
  }
  for (const Pair& pair : renamed) {
    if (pair.test != pair.reference && spreads.contains(pair.test)) spreads[pair.reference] = spreads[pair.test];
  }
  return Noise(spreads.empty() ? rule.shown_precision() : rule.precision, spreads);
}

}  // namespace

CompareResult diff(const DiffOptions& options) {
  Saved reference = open_saved(options.reference, {.outputs = true, .ports = raw_ports(options, options.test)});
  const Saved test =
      open_saved(options.test, {.outputs = true, .last_runner = true, .ports = raw_ports(options, options.reference)});
  if (auto& recording = reference.recording;
      recording && recording->full_precision && reference.rerun && !recording->precision_asked) {
    reference.outputs = *reference.rerun;
    recording->backend = *recording->full_precision;
  }
  CompareResult result{.job = "diff",
                       .samples = reference.outputs.size(),
                       .seeded_inputs = reference.recording && reference.recording->seeded_inputs,
                       .notes = reference.outputs.notes,
                       .provenance = this_machine()};
  std::ranges::copy(test.outputs.notes, std::back_inserter(result.notes));
  const std::vector<size_t> order = pair_samples(reference, test, result.notes);
  const Precisions precisions = precisions_of(reference, test);

  std::vector<std::pair<Tally, const Samples*>> checks = {
      {Tally("as_configured", precisions.rule(options.criteria, precisions.test_lowered)), &test.outputs}};
  if (test.rerun) checks.emplace_back(Tally("full_precision", precisions.rerun_rule(options.criteria)), &*test.rerun);
  const auto inputs_of = [](const Saved& saved) {
    return saved.recording ? recorded_samples(saved.path, *saved.recording, Recorded::inputs) : Samples{};
  };
  const Samples inputs = inputs_of(reference);
  const Samples test_inputs = inputs_of(test);
  for (size_t i = 0; i < order.size(); ++i) {
    report_progress(options.settings.progress, "Comparing", i, order.size());
    const Sample sample = reference.recording ? inputs.at(i) : Sample{.name = reference.outputs.sources[i].name};
    if (reference.recording && test.recording)
      require_same_inputs(sample, test_inputs.at(order[i]).tensors, reference.path);
    const Tensors expected = with_names(reference.outputs.at(i).tensors);
    for (auto& [tally, outputs] : checks) {
      const Tensors got = with_names(outputs->at(order[i]).tensors);
      Noise noise = precisions.only_test_is_quantized()
                        ? stored_noise(test, order[i], tally.rule(),
                                       pair_outputs(names_of(expected), names_of(got), options.criteria).pairs)
                        : stored_noise(reference, i, tally.rule(), {});
      if (test.outputs.digits) noise = with_printing_error(noise, expected, *test.outputs.digits);
      tally.add(i, sample, expected, got, noise);
    }
  }

  Comparison comparison{.scope = "tensors",
                        .scope_text = "Saved tensors: whether they came from the same inputs is not known.",
                        .reference = reference.report(),
                        .test = test.report()};
  if (reference.recording && test.recording) set_scope(comparison, precisions.same_model);
  for (const auto& [tally, outputs] : checks) add_check(comparison, tally);
  if (std::ranges::count(comparison.checks.front().outputs, "type", &OutputResult::bound) > 0) {
    comparison.notes.push_back(
        fmt::format("No {} noise is stored with the reference, so a stated bound is used. `twinrun run` measures it.",
                    to_string(comparison.checks.front().precision)));
  }
  conclude(comparison, precisions, options.criteria, order.size());
  const Tally& sharpest = (checks.back().first.evidence().empty() ? checks.front() : checks.back()).first;
  explain_saved(comparison, sharpest, [&](const Evidence& each, Precision precision) {
    return stored_noise(reference, each.index, {.precision = precision}, {});
  });
  result.comparisons = {comparison};
  result.verdict = comparison.verdict;
  for (const Saved* saved : {&std::as_const(reference), &test}) {
    std::ranges::copy(saved->recording ? saved->recording->provenance.files : hash_files({saved->path}),
                      std::back_inserter(result.provenance.files));
  }
  note_criteria(result.provenance, options.criteria);
  return result;
}

}  // namespace twinrun
