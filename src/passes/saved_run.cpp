#include "passes/saved_run.h"

#include <algorithm>

#include "core/arrays.h"
#include "core/fail.h"
#include "core/text.h"
#include "layers/likeness.h"

namespace twinrun {
namespace {

std::vector<std::string> stems_of(const Samples& samples) {
  std::vector<std::string> stems;
  for (const auto& source : samples.sources) stems.push_back(fs::path(source.name).stem());
  return stems;
}

std::optional<Precision> lowered_in(const std::optional<BackendReport>& run, Precision own) {
  return run && run->precision > own ? run->precision : std::nullopt;
}

// In the layout that brings it nearest to the reference's.
NamedTensor laid_out_like(const NamedTensor& reference, const NamedTensor& test) {
  if (reference.tensor.size() != test.tensor.size() || reference.tensor.shape() == test.tensor.shape()) return test;
  Tensors choices;
  for (const AxisOrder& order : axis_orders(test.tensor.shape(), reference.tensor.shape()))
    choices.push_back({test.name, order.applied_to(test.tensor)});
  return *std::ranges::min_element(
      choices, {}, [&](const NamedTensor& each) { return statistics(reference.tensor, each.tensor).error_squares; });
}

}  // namespace

SavedRun open_saved_run(const fs::path& path, const Reading& reading) {
  SavedRun saved{.path = path, .outputs = list_samples(path, reading)};
  if (!is_recording(path)) return saved;
  const Recording& recording = saved.recording.emplace(read_recording(path));
  if (recording.full_precision) saved.rerun = recorded_samples(path, recording, Recorded::full_precision_outputs);
  return saved;
}

SavedRun open_dump(const fs::path& path, DType raw_type, const SavedRun* like) {
  SavedRun saved{.path = path, .dump = with_default_names(read_dump(path, raw_type))};
  if (saved.dump.size() < 2) fail_input("{} holds one tensor, and --layers needs several. Leave it out", path.string());
  const NamedTensor last = like != nullptr ? laid_out_like(like->dump.back(), saved.dump.back()) : saved.dump.back();
  saved.outputs.sources = {{"the last tensors", [last] { return Tensors{last}; }}};
  return saved;
}

std::vector<Port> raw_ports(const DiffOptions& options, const fs::path& other) {
  Port port{.dtype = options.dtype};
  try {
    const Tensors tensors = list_samples(other, {.outputs = true}).at(0).tensors;
    if (tensors.size() == 1)
      port = {.dtype = options.dtype.value_or(tensors[0].tensor.dtype()), .axes = port_of(tensors[0]).axes};
  } catch (const Error&) {
    port.axes.reset();  // The other side is raw too, or is damaged, which is reported when it is opened.
  }
  if (options.shape) {
    std::vector<Axis> axes;
    for (const int64_t size : *options.shape) axes.push_back({.size = size});
    port.axes = axes;
  }
  return {port};
}

std::vector<size_t> pair_samples(const SavedRun& reference, const SavedRun& test, std::vector<std::string>& notes) {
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

Tensors with_default_names(Tensors tensors) {
  for (size_t i = 0; i < tensors.size(); ++i) {
    if (tensors[i].name.empty()) tensors[i].name = fmt::format("output_{}", i);
  }
  return tensors;
}

Precisions precisions_of(const SavedRun& reference, const SavedRun& test) {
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
    // NumPy turns arrays into float64 in many operations, so that type does not show that the model computed in it.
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
  const auto hash_of = [](const SavedRun& saved) {
    return saved.recording && !saved.recording->provenance.files.empty() ? saved.recording->provenance.files[0].sha256
                                                                         : "";
  };
  precisions.same_model = hash_of(reference) == hash_of(test);
  precisions.perturbs_test = precisions.only_test_is_quantized() && test.recording && !test.recording->noise.empty();
  return precisions;
}

Noise with_printing_error(const Noise& noise, const Tensors& expected, int digits) {
  std::map<std::string, ErrorProfile> profiles = noise.measured();
  for (auto& [name, profile] : profiles) {
    const Tensor* reference = find(expected, name);
    if (reference != nullptr)
      widen(profile,
            rounding_profile(*reference, Precision::fp32, std::pow(10.0, -digits) / rounding_unit(Precision::fp32)));
  }
  return Noise(noise.precision(), profiles);
}

Noise stored_noise(const SavedRun& saved, size_t sample, const MatchRule& rule, const std::vector<Pair>& renamed) {
  std::map<std::string, ErrorProfile> profiles;
  if (saved.recording && !saved.recording->noise.empty()) {
    RecordedNoise recorded = read_recorded_noise(saved.path, sample);
    // tf32 has the same number of digits as fp16, so the noise of fp16 can stand in for it.
    const bool as_fp16 = rule.precision == Precision::tf32 && !recorded.contains(Precision::tf32);
    profiles = recorded[as_fp16 ? Precision::fp16 : rule.precision];
  }
  for (const Pair& pair : renamed) {
    if (pair.test != pair.reference && profiles.contains(pair.test)) profiles[pair.reference] = profiles[pair.test];
  }
  return Noise(profiles.empty() ? rule.shown_precision() : rule.precision, profiles);
}

}  // namespace twinrun
