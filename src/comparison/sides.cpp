#include "comparison/sides.h"

#include <algorithm>

#include <fmt/format.h>

#include "core/url.h"
#include "execution/memory_budget.h"
#include "graph/quantized.h"

namespace twinrun {
namespace {

PendingSide open_side(const fs::path& model, const std::string& spec, bool is_reference, const Settings& settings) {
  PendingSide pending{.label = without_secrets(spec.empty() ? model.string() : spec)};
  pending.attempt([&] {
    pending.side = open_model(model, spec, is_reference, settings);
    pending.label = pending.side->label;
  });
  return pending;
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
  });
}

void PendingSide::prefer_full_precision() {
  if (!rerun || runner->side().spec.option("precision")) return;
  notes.push_back(fmt::format(
      "The reference would have lowered the precision by itself, so it runs as {}:precision=fp32.", report().backend));
  runner = rerun;
}

BackendReport PendingSide::report() const {
  if (runner) return runner->report();
  return {.name = label, .backend = side ? side->spec.name : "", .model = side ? side->model : ""};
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
      MatchRule{.criteria = options.criteria}.tolerance_for("") || !options.criteria.output_tolerances.empty();
  if (auto& reference = sides.front().side; reference && !has_tolerance) reference = reference->with_mapped_weights();
  return sides;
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
  return {.reference = reference.runner->own_precision(),
          .test = test.runner->own_precision(),
          .same_model = same_model(reference.runner->side(), test.runner->side()),
          .reference_lowered = reference.runner->lowered_precision(),
          .test_lowered = test.runner->lowered_precision(),
          .rerun_lowered = test.rerun ? test.rerun->lowered_precision() : std::nullopt,
          .has_rerun = test.rerun != nullptr,
          .lowering_asked = test.runner->side().spec.option("precision").has_value()};
}

bool needs_noise_of_test_model(Precisions& precisions, const ModelOnBackend& test) {
  if (!precisions.only_test_is_quantized()) return false;
  if (test.graph && !graph::has_only_wide_activations(*test.graph)) return true;
  // The steps of a model that is not ONNX cannot be read, and those of 16-bit activations are far finer than those of
  // the weights. So rounding the weights is imitated on the reference instead.
  precisions.test = {.weights = std::max(precisions.test.weights, Precision::int8)};
  return false;
}

}  // namespace twinrun
