#include "jobs/suite_case.h"

#include <algorithm>

#include "checks/conclude.h"
#include "core/fail.h"
#include "core/text.h"
#include "data/binding.h"
#include "evaluation/scoring/conclusion.h"
#include "model/format.h"
#include "runtime/spec.h"
#include "suite/test_data.h"
#include "twinrun/fix.h"

namespace twinrun {
namespace {

constexpr double default_max_drop = 0.01;

// Runtimes have no common way to say that they lack an operator or a type, so their usual phrases are searched for.
bool says_unsupported(const std::string& message) {
  const std::string text = lowercase(message);
  return std::ranges::any_of(
      std::array{"not_implemented", "not implemented", "notimplemented", "not find an implementation", "unsupported",
                 "not supported", "not support", "n't support", "no conversion rule", "not a registered",
                 "no op registered", "official support", "failed to legalize", "can't create layer",
                 "no importer registered", "plugin not found"},
      [&](const char* phrase) { return text.find(phrase) != text.npos; });
}

// Picks the job that fits a case, runs it, and turns its result or its failure into the case's ending.
class CaseRunner {
 public:
  CaseRunner(const CaseSetup& setup, SuiteCase& tested) : setup_(setup), model_(setup.model), tested_(tested) {}

  void run() {
    try {
      if (setup_.local.failure) return end_with(*setup_.local.failure);
      if (model_.eval) return run_eval();
      if (model_.bench) return run_bench();
      const ModelOnBackend side = open_model(setup_.local.model.path, setup_.spec, false, setup_.settings);
      if (side.graph) require_tensors(side.graph->inputs(), "input", side.model);
      if (side.graph && !setup_.local.data_sets.empty()) return run_data_sets(side);
      run_comparison();
    } catch (const Error& error) {
      end_with(error.failure());
    } catch (const std::exception& error) {
      end_with({.message = error.what()});
    }
  }

 private:
  void end_with(const Failure& failure) {
    const std::string& stage = failure.stage;
    Ending& ending = tested_.ending = {stage.empty()                         ? stage_
                                       : stage == "load" || stage == "start" ? "compile"
                                                                             : stage,
                                       failure.how};
    // A type that twinrun lacks skips the case. With an original it is an error, as the export may have introduced it.
    if (failure.how == "unsupported_type") ending.how = model_.original.empty() ? "twinrun_unsupported" : "error";
    if (stage == "start" || failure.how == "host") ending.how = "absent";
    if (ending.how.empty())
      ending.how = failure.kind == ErrorKind::runtime && says_unsupported(failure.message) ? "unsupported" : "error";
    tested_.message = failure.message;
    // The message may be copied into a shared file of expectations, where a path of this machine does not belong.
    const std::string path = setup_.local.model.path.empty() ? "" : fs::absolute(setup_.local.model.path).string();
    if (const size_t at = tested_.message.find(path); !path.empty() && at != std::string::npos)
      tested_.message.replace(at, path.size(), "the model");
    tested_.log = failure.log;
    if (const std::string reference = label(reference_spec());
        failure.backend == reference && reference != label(setup_.spec)) {
      if (ending.how != "absent") ending = {"compare", "no_reference"};
      tested_.message.insert(0, fmt::format("the reference, {}, gave no answer: ", reference));
    }
  }

  void end_with(Verdict verdict, const std::vector<std::string>& lines) {
    tested_.ending = {"compare", verdict == Verdict::match      ? "passed"
                                 : verdict == Verdict::mismatch ? "mismatch"
                                                                : "inconclusive"};
    tested_.message = join(lines, "\n");
  }

  static std::string label(const std::string& spec) { return label_of(parse_backend(spec), spec); }

  std::string reference_spec() const {
    if (!setup_.reference.empty()) return setup_.reference;
    if (const ModelFormat* format = format_of(original())) return format->reference_backend;
    // A cached ONNX file may have no extension, and TorchScript is saved under all kinds of extension.
    return format_of(original().has_extension() ? FormatKind::pytorch : FormatKind::onnx).reference_backend;
  }

  const fs::path& original() const {
    return model_.original.empty() ? setup_.local.model.path : setup_.local.original.path;
  }

  CompareOptions compare_options() const {
    return {.model = original(),
            .test_model = setup_.local.model.path,
            .reference = reference_spec(),
            .tests = {setup_.spec},
            .inputs = model_.inputs,
            .criteria = model_.criteria,
            .settings = setup_.settings};
  }

  void run_comparison() {
    const CompareOptions options = compare_options();
    const Comparison found =
        (setup_.repro.empty() ? compare(options) : locate({options, setup_.repro})).comparisons.front();
    tested_.version = found.test.version;
    if (found.error && found.verdict != Verdict::mismatch) return end_with(*found.error);
    std::vector<std::string> lines;
    for (const Check& check : found.checks) {
      if (check.verdict == found.verdict && !check.reason.empty()) lines = {check.reason};
    }
    for (const Cause& cause : found.causes)
      lines.push_back(fmt::format("Cause: {}: {} {}", cause.kind, cause.evidence, cause.advice));
    lines.push_back(found.headline);
    if (found.location && found.verdict == Verdict::mismatch && found.culprits.empty())
      lines.push_back(found.location->reason);
    std::ranges::copy(caveats_of(found), std::back_inserter(lines));
    tested_.culprits = found.culprits;
    end_with(found.verdict, lines);
    if (found.verdict == Verdict::mismatch) try_to_fix(options);
  }

  // The case has failed whatever comes of this, so that only adds to its message.
  void try_to_fix(const CompareOptions& options) {
    if (setup_.fixed.empty()) return;
    try {
      fs::create_directories(setup_.fixed.parent_path());
      fs::remove(setup_.fixed);
      const FixResult result = fix({.locate = {options}, .output = setup_.fixed, .bench = false});
      tested_.message += "\nFix: " + describe(result).summary;
      for (const Repair& repair : result.output.empty() ? std::vector<Repair>() : result.repairs)
        tested_.message += "\n" + repair.detail;
    } catch (const std::exception& error) {
      tested_.message += fmt::format("\nFix: {}", error.what());
    }
  }

  void run_data_sets(const ModelOnBackend& given) {
    // The tolerances of test data assume the model's own precision, so the runtime must not lower it unless the spec
    // asks.
    const auto exact = given.backend->capabilities().full_precision;
    const ModelOnBackend side = exact && !given.spec.option(exact->first) ? given.with(*exact) : given;
    Criteria criteria = model_.criteria;
    criteria.tolerance = tolerance_of(setup_.local.data_sets.front(), criteria.tolerance);
    std::optional<Runner> runner;
    for (const fs::path& folder : setup_.local.data_sets) {
      stage_ = "import";
      const DataSet set = read_data_set(folder, side.onnx(), setup_.settings);
      if (!runner) tested_.version = runner.emplace(side).info().version;
      stage_ = "run";
      const Tensors got = runner->run(set.inputs);
      stage_ = "compare";
      const std::string problem = difference_from(set, got, criteria, side.backend->capabilities().keeps_types);
      if (problem.empty()) continue;
      end_with(Verdict::mismatch, {fmt::format("{}: {}", folder.filename().string(), problem)});
      runner.reset();
      if (!setup_.repro.empty()) locate_on(set);
      try_to_fix(options_for(set));
      return;
    }
    end_with(Verdict::match, {});
  }

  CompareOptions options_for(const DataSet& set) const {
    CompareOptions options = compare_options();
    options.inputs = {.samples = {set.inputs}};
    options.criteria.tolerance = {};
    return options;
  }

  void locate_on(const DataSet& set) {
    const CompareOptions options = options_for(set);
    std::string finding;
    try {
      const Comparison found = locate({options, setup_.repro}).comparisons.front();
      tested_.culprits = found.culprits;
      finding = found.error                       ? "locate got no answer: " + first_line(found.error->message, 300)
                : found.verdict == Verdict::match ? fmt::format(
                                                        "It agrees with {}, so no node is blamed: the stored outputs "
                                                        "differ from both, or the tolerance is too tight.",
                                                        options.reference)
                : found.location                  ? found.location->reason
                                                  : "locate was inconclusive.";
    } catch (const Error& error) {
      finding = fmt::format("locate could not run: {}", error.what());
    }
    if (tested_.culprits.empty()) tested_.message += "\n" + finding;
  }

  void end_with_gates(std::optional<Verdict> verdict, const std::vector<Gate>& gates,
                      const std::vector<Failure>& failures, const std::vector<std::string>& notes) {
    if (!failures.empty()) return end_with(failures.front());
    std::vector<std::string> lines;
    for (const Gate& gate : gates) lines.insert(gate.holds ? lines.end() : lines.begin(), gate.text);
    lines.insert(lines.end(), notes.begin(), notes.end());
    end_with(verdict.value_or(Verdict::inconclusive), lines);
  }

  std::string reference_with_model() const {
    return model_.original.empty()
               ? reference_spec()
               : with_option(with_option(reference_spec(), {"model", original()}), {"name", label(reference_spec())});
  }

  void run_eval() {
    EvalOptions options = *model_.eval;
    options.dataset.model = setup_.local.model.path;
    options.settings = setup_.settings;
    options = with_gates_of(make_plan(options.dataset).recipe, options);
    options.contrast.max_drop = options.contrast.max_drop.value_or(default_max_drop);
    options.backends = options.reference ? std::vector{setup_.spec} : std::vector{reference_with_model(), setup_.spec};
    const EvalResult result = eval(options);
    if (result.failures.empty()) tested_.version = result.runs.back().backend.version;
    end_with_gates(result.verdict, result.gates, result.failures, result.notes);
  }

  void run_bench() {
    const auto& [given, min_speedup, max_ms] = *model_.bench;
    BenchOptions options = given;
    options.models = {setup_.local.model.path};
    options.backends = min_speedup ? std::vector{reference_with_model(), setup_.spec} : std::vector{setup_.spec};
    options.inputs = model_.inputs;
    options.precision = model_.criteria.precision;
    options.settings = setup_.settings;
    BenchResult result = bench(options);
    if (!result.failures.empty()) return end_with(result.failures.front());
    const BenchEntry& entry = result.results.back();
    tested_.version = entry.backend.version;
    const auto add_gate = [&](const Estimate& estimate, const std::function<bool(double)>& holds,
                              const std::string& text) {
      const bool is_unclear = entry.noisy && holds(estimate.low) != holds(estimate.high);
      result.gates.push_back(
          {text + (is_unclear ? "; the run is too noisy to tell" : ""), holds(estimate.value) && !is_unclear});
      result.verdict = std::max(result.verdict.value_or(Verdict::match), is_unclear              ? Verdict::inconclusive
                                                                         : holds(estimate.value) ? Verdict::match
                                                                                                 : Verdict::mismatch);
    };
    if (const auto most = max_ms)
      add_gate(
          entry.latency_ms.median, [&](double ms) { return ms <= *most; },
          fmt::format("the median is {:.3g} ms, and {:g} is allowed", entry.latency_ms.median.value, *most));
    if (const auto least = min_speedup; least && entry.speed)
      add_gate(
          *entry.speed, [&](double speed) { return speed >= *least; },
          fmt::format("it is {:.2f} times as fast as {}, and {:g} is asked for", entry.speed->value, reference_spec(),
                      *least));
    if (min_speedup && !entry.speed)
      add_gate({}, [](double) { return false; }, "it is not ranked: " + entry.disagreement);
    end_with_gates(result.verdict, result.gates, {}, result.notes);
  }

  const CaseSetup& setup_;
  const SuiteModel& model_;
  SuiteCase& tested_;
  // The stage that is reported for a failure which names none itself.
  std::string stage_ = "import";
};

}  // namespace

void run_case(const CaseSetup& setup, SuiteCase& tested) { CaseRunner(setup, tested).run(); }

}  // namespace twinrun
