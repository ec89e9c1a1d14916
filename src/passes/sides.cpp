#include "passes/sides.h"

#include <algorithm>
#include <future>
#include <ranges>

#include <fmt/format.h>

#include "core/fail.h"
#include "core/progress.h"
#include "core/url.h"
#include "execution/footprint.h"
#include "execution/memory_budget.h"
#include "execution/streaming.h"
#include "graph/quantized.h"

namespace twinrun {
namespace {

void load_on_reference(PendingSide& test, const ModelOnBackend& reference) {
  if (!test.side || !can_check_export(reference, *test.side)) return;
  try {
    test.on_reference = std::make_shared<Runner>(reference.with_model_of(*test.side));
    if (auto precise = at_full_precision(*test.on_reference)) test.on_reference = precise;
  } catch (const Error& error) {
    if (const std::string& how = error.failure().how; !how.empty() && how != "unsupported_type") {
      test.on_reference_error = error.failure();
      return;
    }
    // A model may need an operator that only its own runtime has. The pair then has no such check.
    test.notes.push_back(
        fmt::format("The export could not be checked apart from the runtime, as {} refuses the test model: {}",
                    reference.label, error.what()));
  }
}

void prefer_full_precision(PendingSide& reference) {
  if (!reference.rerun || reference.runner->side().spec.option("precision")) return;
  reference.notes.push_back(
      fmt::format("The reference would have lowered the precision by itself, so it runs as {}:precision=fp32.",
                  reference.report().backend));
  reference.runner = reference.rerun;
}

void stream_if_short(Sides& sides, const Settings& settings) {
  std::optional<ModelOnBackend>& reference = sides.front().side;
  if (!reference) return;
  const uint64_t budget = reference->memory->bytes();
  uint64_t room = budget;
  for (const PendingSide& test : sides | std::views::drop(1)) {
    if (test.side && test.side->spec.option("stream") == "on")
      fail_input("a test side runs whole, as it is shipped. Give stream=on with --ref, and not in {}", test.label);
    // An ONNX model can take turns with a test side. PyTorch is too slow to load for that.
    if (test.side && !reference->graph) room = std::min(room, budget - std::min(budget, loaded_bytes(*test.side)));
  }
  reference = streamed_beyond(*reference, room, settings.progress);
}

}  // namespace

void PendingSide::attempt(const std::function<void()>& step) {
  try {
    step();
  } catch (const Error& thrown) {
    if (thrown.failure().kind == ErrorKind::input) throw;
    error = thrown.failure();
    if (error->backend.empty()) error->backend = label;
  }
}

void PendingSide::load() {
  attempt([&] {
    if (!side) return;
    runner = std::make_shared<Runner>(*side);
    rerun = at_full_precision(*runner);
    own = runner->own_precision();
  });
}

BackendReport PendingSide::report() const {
  if (runner) return runner->report();
  return {.name = label, .backend = side ? side->spec.name : "", .model = side ? side->model : ""};
}

bool can_check_export(const ModelOnBackend& reference, const ModelOnBackend& test) {
  const auto runtime_of = [](const BackendSpec& spec) { return std::tie(spec.name, spec.options, spec.command); };
  return test.graph && reference.can_cut() && !same_model(reference, test) &&
         runtime_of(test.spec) != runtime_of(reference.spec);
}

PendingSide open_side(const fs::path& model, const std::string& spec, bool is_reference, const Settings& settings) {
  PendingSide pending{.label = without_secrets(spec.empty() ? model.string() : spec)};
  pending.attempt([&] {
    pending.side = open_model(model, spec, is_reference, settings);
    pending.label = pending.side->label;
  });
  return pending;
}

Sides open_sides(const CompareOptions& options) {
  Sides sides = {open_side(options.model, options.reference, true, options.settings)};
  const fs::path& test_model = options.test_model.empty() ? options.model : options.test_model;
  for (const std::string& spec : options.tests.empty() ? std::vector<std::string>{""} : options.tests)
    sides.push_back(open_side(test_model, spec, false, options.settings));
  const std::shared_ptr<MemoryBudget> memory = make_memory_budget(options.settings.memory_bytes);
  for (PendingSide& pending : sides) {
    if (pending.side) pending.side->memory = memory;
  }
  // A user's tolerance may be so tight that only the very same kernels on both sides meet it.
  const bool has_tolerance =
      MatchRule{.criteria = options.criteria}.has_whole_tolerance() || !options.criteria.output_tolerances.empty();
  if (auto& reference = sides.front().side; reference && !has_tolerance) reference = reference->with_mapped_weights();
  stream_if_short(sides, options.settings);
  return sides;
}

void load_sides(Sides& sides, const Settings& settings, const std::function<void()>& meanwhile) {
  report_progress(settings.progress, "Loading");
  PendingSide& reference = sides.front();
  if (!reference.side) return;
  const ModelOnBackend& original = *reference.side;
  reference.perturber = std::make_shared<Perturber>(original, original, settings);
  std::vector<std::future<void>> tasks;
  for (PendingSide& pending : sides) {
    tasks.push_back(std::async(std::launch::async, [&pending] { pending.load(); }));
    if (&pending != &reference)
      tasks.push_back(std::async(std::launch::async, [&] { load_on_reference(pending, original); }));
  }
  if (meanwhile) meanwhile();
  for (auto& task : tasks) task.get();
  prefer_full_precision(reference);
  if (is_streamed(original))
    reference.notes.emplace_back(
        "The reference was streamed: its weights stayed on disk, and each run read them anew.");
}

bool can_run(const Sides& sides) {
  const auto is_loaded = [](const PendingSide& each) { return each.runner && !each.error; };
  return is_loaded(sides.front()) && std::any_of(sides.begin() + 1, sides.end(), is_loaded);
}

std::vector<Signature> signatures_of(const Sides& sides) {
  std::vector<Signature> signatures;
  for (const PendingSide& pending : sides) {
    if (pending.side && pending.side->graph) {
      signatures.push_back({pending.side->graph->inputs(), pending.side->graph});
    } else if (const auto signature = pending.runner ? pending.runner->signature() : std::nullopt) {
      signatures.push_back(*signature);
    }
  }
  return signatures;
}

std::vector<fs::path> files_of(const Sides& sides) {
  std::vector<fs::path> files;
  for (const PendingSide& pending : sides) {
    if (pending.side) std::ranges::copy(pending.side->files(), std::back_inserter(files));
  }
  return files;
}

Precisions precisions_of(const PendingSide& reference, const PendingSide& test) {
  const ModelOnBackend& side = test.runner->side();
  Precisions precisions{.reference = reference.own,
                        .test = test.own,
                        .same_model = same_model(reference.runner->side(), side),
                        .reference_lowered = reference.runner->lowered_precision(),
                        .test_lowered = test.runner->lowered_precision(),
                        .rerun_lowered = test.rerun ? test.rerun->lowered_precision() : std::nullopt,
                        .has_rerun = test.rerun != nullptr,
                        .lowering_asked = side.spec.option("precision") || side.spec.option("cache_type")};
  // A quantized PyTorch model is judged as it is, and not against a float original that nobody gave. So its
  // quantization allows nothing, unless the test side has added it.
  if (reference.runner->side().backend->capabilities().trace_calls && is_integer(precisions.reference.weights)) {
    precisions.reference.quantized = false;
    precisions.reference.weights = std::min(precisions.reference.weights, precisions.test.weights);
    if (side.backend->capabilities().trace_calls && precisions.reference.weights == precisions.test.weights &&
        reference.own.quantized)
      precisions.test.quantized = false;
  }
  // The steps of 16-bit activations are far finer than those of the weights, and so say nothing of the noise.
  precisions.perturbs_test =
      precisions.only_test_is_quantized() && side.graph && !graph::has_only_wide_activations(*side.graph);
  return precisions;
}

}  // namespace twinrun
