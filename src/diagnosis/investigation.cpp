#include "diagnosis/investigation.h"

#include <algorithm>

#include <fmt/format.h>

#include "comparison/other_shapes.h"
#include "core/text_file.h"
#include "diagnosis/causes/explain.h"
#include "diagnosis/locate/culprits.h"
#include "diagnosis/locate/faulty_pass.h"
#include "diagnosis/locate/layers.h"
#include "execution/flattened.h"
#include "formats/safetensors.h"
#include "graph/facts.h"
#include "graph/float_twin.h"
#include "model/format.h"

namespace twinrun {
namespace {

// --layers and locate load models of their own, so these are closed to free their memory.
void close_models(ComparisonRun& run, const CompareOptions& options) {
  for (const CheckRun& check_run : run.check_runs) {
    check_run.reference->close();
    check_run.test->close();
    // Only the search within one model goes on with the same perturber.
    if (options.layers || !run.precisions.same_model) check_run.perturber->close();
  }
}

void investigate_samples(ComparisonSet& set, const CompareOptions& options, const Depth& depth) {
  for (ComparisonRun& run : set.runs) {
    if (options.vary_shapes) {
      check_other_shapes(run, set.samples, options.settings);
    } else if (set.samples.seeded && options.inputs.shapes.empty()) {
      check_larger_batch(run, set.samples, options.settings);
    }
    explain(run, set.samples, options);
  }
  for (ComparisonRun& run : set.runs) close_models(run, options);
  for (ComparisonRun& run : set.runs) {
    if (options.layers) compare_layers(run, set.samples, options.settings);
  }
  for (ComparisonRun& run : set.runs) {
    name_faulty_pass(run, depth.locates ? find_culprits(run, depth.repro, options.settings) : std::vector<Finding>{});
  }
}

// Looks inside a comparison over steps, by comparing single passes of it as if they were models without state.
class SequenceInvestigation {
 public:
  SequenceInvestigation(ComparisonRun& run, const CompareOptions& options, const Depth& depth)
      : run_(run),
        comparison_(run.comparison),
        options_{.criteria = {.precision = options.criteria.precision, .tolerance = options.criteria.tolerance},
                 .layers = options.layers,
                 .settings = options.settings,
                 .quick = options.quick},
        depth_(depth) {}

  void run() {
    const bool is_wrong = !run_.wrong_passes.empty();
    for (const SinglePass& pass : run_.whole_passes) {
      if (run_.nodes.faults.empty() || options_.layers)
        attempt([&] { check_whole(pass, options_.layers && !is_wrong); });
    }
    // Saturation depends on the range of a whole input, which is another in a step, in one pass and in a batch.
    if (saturates()) comparison_.causes.clear();
    if (run_.nodes.check) {
      comparison_.checks.push_back(*run_.nodes.check);
      comparison_.verdict = std::max(comparison_.verdict, run_.nodes.check->verdict);
      if (comparison_.verdict != Verdict::match) comparison_.resolution.reset();
    }
    explain(run_, {}, options_);
    const bool is_explained = !comparison_.causes.empty() && !depth_.locates;
    if (run_.nodes.faults.empty() && (!is_explained || options_.layers)) {
      for (const SinglePass& pass : run_.wrong_passes) {
        if (!is_reproduced_) attempt([&] { search(pass); });
      }
    }
    if (!depth_.locates || comparison_.location) return;
    if (comparison_.verdict != Verdict::mismatch || !run_.nodes.faults.empty()) {
      find_culprits(run_, depth_.repro, options_.settings);
    } else {
      comparison_.location = {"inconclusive", "Inconclusive: " + why_not_located()};
    }
  }

 private:
  bool saturates() const {
    return std::ranges::count(run_.nodes.causes, CauseKind::int8_saturation, &ProvedCause::kind) > 0;
  }

  std::string why_not_located() const {
    if (!run_.wrong_passes.empty())
      return "each step is right when it starts from the reference's state, so the error builds up in the test side's "
             "own.";
    if (!has_format(comparison_.test.model, FormatKind::onnx))
      return "only an ONNX model can be cut into parts, and the test side's is not one.";
    return "no step differs from the reference's by more than rounding explains, so no node does.";
  }

  // The verdict is known, so a pass that cannot be made only leaves a note.
  void attempt(const std::function<void()>& step) {
    try {
      step();
    } catch (const Error& error) {
      comparison_.notes.push_back(fmt::format("One pass could not be looked into: {}", error.what()));
    }
  }

  ComparisonSet compare_pass(const SinglePass& pass, const CompareOptions& options) const {
    Sides sides = {{.label = pass.reference.label, .side = pass.reference},
                   {.label = pass.test.label, .side = pass.test}};
    const Samples samples{.sources = {{pass.sample.name, [tensors = pass.sample.tensors] { return tensors; }}}};
    ComparisonSet set = run_comparisons(std::move(sides), options, samples);
    if (const auto& error = set.runs.front().comparison.error) throw Error(*error);
    return set;
  }

  void add_layers(ComparisonSet& set) {
    ComparisonRun& inner = set.runs.front();
    compare_layers(inner, set.samples, options_.settings);
    std::ranges::move(inner.comparison.layers, std::back_inserter(comparison_.layers));
  }

  // The check of nodes needs a float ONNX model. The test model with the weights of a transformers folder is one, if it
  // gives that folder's answers.
  std::optional<ModelOnBackend> proved_twin(const SinglePass& pass) const {
    if (!is_transformers_folder(pass.reference.model) ||
        graph::count_operators(pass.test.onnx())["com.microsoft.MatMulNBits"] == 0)
      return std::nullopt;
    try {
      Tensors weights;
      for (const fs::path& file : files_in(pass.reference.model, {".safetensors"}))
        std::ranges::move(read_safetensors(file), std::back_inserter(weights));
      const auto model = graph::float_twin(pass.test.onnx(), weights);
      if (!model || graph::is_quantized(*model) || is_integer(graph::weight_precision(*model))) return std::nullopt;
      ModelOnBackend twin = on_plain_runtime(pass.test, options_.settings).with(*model);
      ComparisonSet set =
          compare_pass({pass.reference, twin, pass.sample}, {.settings = options_.settings, .quick = true});
      twin.model = pass.reference.model;
      return set.runs.front().most_isolating_failure() == nullptr ? std::optional(twin) : std::nullopt;
    } catch (const Error&) {
      return std::nullopt;  // The check of nodes then says what it lacks.
    }
  }

  void check_whole(SinglePass pass, bool with_layers) {
    // The nodes of a merged decoder all lie inside an If.
    for (ModelOnBackend* side : {&pass.reference, &pass.test}) {
      if (side->can_cut()) *side = flattened(*side, pass.sample.tensors).side;
    }
    if (const auto twin = options_.quick ? std::nullopt : proved_twin(pass)) pass.reference = *twin;
    ComparisonSet set = compare_pass(pass, options_);
    ComparisonRun& inner = set.runs.front();
    for (const std::string& note : inner.nodes.notes) {
      if (std::ranges::count(comparison_.notes, note) == 0) comparison_.notes.push_back(note);
    }
    close_models(inner, options_);
    if (with_layers) add_layers(set);
    // That rounding adds up in the logits or the cache is no fault here: the divergence says what it costs.
    std::erase_if(inner.nodes.causes, [](const ProvedCause& cause) { return cause.kind == CauseKind::lossy; });
    if (run_.nodes.faults.empty() && (inner.nodes.check || !run_.nodes.check)) run_.nodes = std::move(inner.nodes);
  }

  void search(const SinglePass& pass) {
    CompareOptions options = options_;
    options.quick = true;
    ComparisonSet set = compare_pass(pass, options);
    ComparisonRun& inner = set.runs.front();
    is_reproduced_ = inner.most_isolating_failure() != nullptr;
    if (!is_reproduced_) return;
    explain_step(inner, set.samples, options);
    name_faulty_pass(inner, {});
    for (const Cause& cause : inner.comparison.causes) {
      if (std::ranges::count(comparison_.causes, cause.kind, &Cause::kind) == 0) comparison_.causes.push_back(cause);
    }
    close_models(inner, options);
    if (options.layers) add_layers(set);
    if (!depth_.locates) return;
    find_culprits(inner, depth_.repro, options.settings);
    comparison_.culprits = std::move(inner.comparison.culprits);
    comparison_.location = inner.comparison.location;
    if (comparison_.location) {
      std::string& reason = comparison_.location->reason;
      reason += fmt::format("{}This is {}, in {}.", reason.empty() ? "" : " ", pass.sample.name,
                            pass.test.model.filename().string());
    }
  }

  ComparisonRun& run_;
  Comparison& comparison_;
  CompareOptions options_;
  const Depth& depth_;
  bool is_reproduced_ = false;
};

}  // namespace

void investigate(ComparisonSet& set, const CompareOptions& options, const Depth& depth) {
  if (std::ranges::none_of(set.runs, [](const ComparisonRun& run) { return run.comparison.sequence.has_value(); })) {
    investigate_samples(set, options, depth);
    return;
  }
  for (ComparisonRun& run : set.runs) SequenceInvestigation(run, options, depth).run();
}

}  // namespace twinrun
