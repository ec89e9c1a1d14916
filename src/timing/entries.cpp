#include "timing/entries.h"

#include <algorithm>

#include "core/arrays.h"
#include "core/fail.h"
#include "core/text.h"
#include "core/url.h"
#include "evaluation/preprocess/feeds.h"
#include "runtime/spec.h"

namespace twinrun {
namespace {

constexpr size_t most_samples = 4;

std::vector<std::optional<size_t>> sweep_of(const std::vector<size_t>& sizes) {
  return sizes.empty() ? std::vector<std::optional<size_t>>(1)
                       : std::vector<std::optional<size_t>>(sizes.begin(), sizes.end());
}

}  // namespace

std::vector<BenchCandidate> list_candidates(const BenchOptions& options, const Plan* plan) {
  std::vector<fs::path> models = options.models;
  if (models.empty()) models.push_back(plan != nullptr ? plan->recipe.model : fs::path());
  std::vector<std::string> specs =
      options.backends.empty() && plan != nullptr ? plan->recipe.backends : options.backends;
  if (specs.empty()) specs.emplace_back();
  std::vector<BenchCandidate> pairs;
  for (const fs::path& model : models) {
    const auto is_namesake = [&](const fs::path& other) {
      return other != model && other.filename() == model.filename();
    };
    const fs::path plain = without_secrets(model);
    const std::string shown =
        std::ranges::any_of(models, is_namesake) || !plain.has_filename() ? plain : plain.filename();
    for (const std::string& spec : specs) {
      const auto own = spec.empty() ? std::nullopt : parse_backend(spec).option("model");
      if (!own && model.empty()) fail_input("no model is given. Name one, or give each back end a model=");
      if (own && &model != &models.front()) continue;
      const std::string label = open_model(model, spec, false, options.settings).label;
      pairs.push_back({own || models.size() == 1 ? label
                       : specs.size() == 1       ? shown
                                                 : fmt::format("{} on {}", shown, label),
                       own.value_or(model), spec.empty() ? label : spec});
    }
  }
  return pairs;
}

std::vector<BenchCandidate> with_sweeps(const std::vector<BenchCandidate>& pairs, const BenchOptions& options) {
  std::vector<BenchCandidate> candidates;
  std::map<std::string, size_t> seen;
  for (const auto batch : sweep_of(options.batches)) {
    for (const auto threads : sweep_of(options.threads)) {
      for (const BenchCandidate& pair : pairs) {
        BenchCandidate& each = candidates.emplace_back(pair.name, pair.model, pair.spec, batch, threads);
        if (threads && parse_backend(pair.spec).option("threads"))
          fail_input("--threads would overrule the threads= of {}. Leave one out", pair.name);
        if (threads) each.spec = with_option(each.spec, {"threads", std::to_string(*threads)});
        if (batch) each.name += fmt::format(", batch {}", *batch);
        if (threads) each.name += ", " + counted(*threads, "thread");
        if (const size_t count = ++seen[each.name]; count > 1) each.name += fmt::format(" ({})", count);
      }
    }
  }
  return candidates;
}

std::vector<Tensors> bench_samples(const BenchOptions& options, const Plan* plan,
                                   const std::vector<Signature>& signatures, std::vector<std::string>& notes) {
  if (plan != nullptr) {
    if (!options.inputs.paths.empty() || !options.inputs.samples.empty())
      fail_input("both a configuration and --inputs give the inputs. Leave one out");
    if (takes_text_or_sound(plan->dataset.task))
      fail_input("the configuration has text or sound, which bench takes with --prompts. Give the model and that");
    const Preparer preparer(*plan, options.settings);
    return PreparedFeeder(*plan, preparer, signatures.empty() ? std::nullopt : std::optional(signatures.front().ports),
                          "the model")
        .first(most_samples);
  }
  const Samples samples = open_inputs(options.inputs, signatures, options.settings.seed);
  std::ranges::copy(samples.notes, std::back_inserter(notes));
  std::vector<Tensors> first;
  for (size_t i = 0; i < std::min(samples.size(), most_samples); ++i) first.push_back(samples.at(i).tensors);
  return first;
}

Tensors with_batch(const Tensors& inputs, const std::optional<Signature>& signature, size_t batch) {
  Tensors resized = inputs;
  bool has_batch = false;
  for (size_t i = 0; i < inputs.size(); ++i) {
    const Shape& shape = inputs[i].tensor.shape();
    const std::vector<Port> ports = signature ? signature->ports : std::vector<Port>();
    const auto named = std::ranges::find(ports, inputs[i].name, &Port::name);
    const auto axes = named != ports.end() ? named->axes : i < ports.size() ? ports[i].axes : std::nullopt;
    if (shape.empty() || shape[0] == 0) continue;
    const bool is_free = !axes || axes->empty() || axes->front().size < 0;
    has_batch = has_batch || is_free || (i == 0 && std::cmp_equal(shape[0], batch));
    std::vector<int64_t> rows(batch);
    for (size_t row = 0; row < batch; ++row) rows[row] = static_cast<int64_t>(row) % shape[0];
    if (is_free) resized[i].tensor = take(inputs[i].tensor, 0, rows);
  }
  if (!has_batch)
    fail_input("--batch has {}, and no input of the model has a free first axis. Export it with a dynamic batch",
               batch);
  return resized;
}

}  // namespace twinrun
