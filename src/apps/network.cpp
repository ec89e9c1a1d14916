#include "apps/network.h"

#include <cmath>

#include <fmt/format.h>

#include "core/arrays.h"
#include "core/text.h"
#include "core/text_file.h"
#include "formats/npy.h"
#include "metrics/statistics.h"
#include "model/format.h"
#include "runtime/built_ins.h"
#include "runtime/spec.h"
#include "verdict/error_profile.h"
#include "verdict/policy.h"

namespace twinrun {
namespace {

double bounds_apart(const PairedTensor& pair) {
  if (pair.reference.shape() != pair.test.shape()) return INFINITY;
  const Statistics found = statistics(pair.reference, pair.test);
  if (found.nonfinite_unequal > 0 || (found.max_abs_error > 0 && !is_float(pair.reference.dtype()))) return INFINITY;
  if (found.max_abs_error == 0) return 0;
  return noise_ratio_of(error_profile(pair.reference, pair.reference, pair.test),
                        stated_bound(pair.reference, Precision::fp32)) /
         policy::noise_limit;
}

// The largest relative error of an output.
double error_in(const NetworkPair& network, const CallPair& pair) {
  double largest = 0;
  for (const PairedTensor& each : network.tensors(pair, outward)) {
    if (each.reference.shape() != each.test.shape()) return INFINITY;
    const Statistics found = statistics(each.reference, each.test);
    largest = std::max(largest, found.nonfinite_unequal > 0 ? INFINITY
                                : found.max_abs_error == 0  ? 0
                                                            : found.relative_l2());
  }
  return largest;
}

// A program's model, as the engine can load it.
struct LoadableModel {
  fs::path model;
  std::string spec;
  std::unique_ptr<Process> server;  // The program itself, for a PyTorch module.
};

// The very runtime that the program has used, where that is known.
std::string spec_of(const WatchedCall& call, std::string spec) {
  if (!call.python.empty()) return with_option(spec, {"python", call.python});
  if (call.runtime == "onnxruntime" && !call.library.empty()) return with_option(spec, {"lib", call.library});
  for (const auto& entry : call.runtime == "openvino" && !call.library.empty()
                               ? fs::directory_iterator(call.library.parent_path())
                               : fs::directory_iterator()) {
    if (entry.path().filename().native().starts_with("libopenvino_c.so"))
      return with_option(spec, {"lib", entry.path()});
  }
  return spec;
}

// Hands the calls that differ most to the engine.
class NetworkJudge {
 public:
  NetworkJudge(const NetworkPair& network, size_t source, const NetworkTask& task)
      : network_(network), source_(source), task_(task) {
    std::vector<std::pair<double, const CallPair*>> errors;
    for (const CallPair& pair : network.calls) errors.emplace_back(error_in(network, pair), &pair);
    std::ranges::stable_sort(errors, std::greater(), [](const auto& each) { return each.first; });
    errors.resize(std::min(errors.size(), policy::most_engine_calls));
    for (const auto& [error, pair] : errors) worst_.push_back(pair);
    error_ = errors.front().first;
    if (task.options.boxes.precision > Precision::fp32) criteria_.precision = task.options.boxes.precision;
    const std::vector<std::string>& names = network.first_call(0).names[outward];
    for (size_t i = 0; i < names.size() && is_file(0); ++i) {
      if (std::ranges::count(network.ports[outward], i, [](const PortPair& ports) { return ports[0]; }) == 0 &&
          !names[i].empty())
        criteria_.ignored_outputs.push_back(names[i]);
    }
  }

  NetworkReport run() {
    attempt([&] { models_[0] = open(0); });
    if (models_[0]) attempt([&] { models_[1] = open(1); });
    if (models_[1]) attempt([&] { by_models(); });
    if (!report_.comparison) by_recorded_outputs();
    const Comparison& found = *report_.comparison;
    StageReport& stage = report_.stage;
    stage.verdict = found.verdict == Verdict::error ? Verdict::inconclusive : found.verdict;
    stage.causes = found.causes;
    const std::string size =
        std::isfinite(error_) ? "are off by up to " + percent_text(error_) : "have another shape, or are not finite";
    stage.sentences.insert(stage.sentences.begin(),
                           stage.verdict == Verdict::match
                               ? fmt::format("On the same tensors its outputs {}, which rounding explains.", size)
                               : fmt::format("On the same tensors its outputs {}.", size));
    for (const NotRun& each : stage.verdict == Verdict::inconclusive ? found.not_run : std::vector<NotRun>()) {
      stage.say(Verdict::inconclusive, each.reason);
      stage.advice = each.advice;
    }
    if (found.error) stage.say(Verdict::inconclusive, found.error->message);
    return std::move(report_);
  }

 private:
  bool is_file(size_t side) const {
    const fs::path& model = network_.first_call(side).model;
    return !model.empty() && format_of(model) != nullptr && !format_of(model)->holds_code;
  }

  // The recorded outputs can still be judged if the engine cannot take a model.
  void attempt(const std::function<void()>& step) {
    try {
      step();
    } catch (const Error& error) {
      report_.stage.notes.push_back("The networks could not be looked into: " + first_line(error.what(), 300));
    }
  }

  // The name that the engine's samples have for an input of that side. Only a file binds them by name.
  std::string sample_name(size_t side, size_t index) const {
    for (const PortPair& ports : network_.ports[inward]) {
      const size_t named = is_file(0) ? 0 : 1;
      if (ports[side] == index && is_file(named)) return network_.first_call(named).names[inward].at(ports[named]);
    }
    return is_file(side) ? network_.first_call(side).names[inward].at(index) : fmt::format("input_{}", index);
  }

  std::optional<LoadableModel> open(size_t side) const {
    const WatchedCall& call = network_.first_call(side);
    if (is_file(side) && call.runtime != "marks") {
      const std::string spec = side == 0 ? default_backend(call.model, true) : call.runtime;
      if (parse_backend(spec).name != call.runtime) return LoadableModel{call.model, spec};
      // The program may have turned off a lower precision that the runtime takes by itself.
      const auto option = capabilities_by_name(call.runtime).full_precision;
      const bool is_full = side == 1 && option && error_ <= policy::most_fp32_network_error;
      return LoadableModel{call.model, spec_of(call, is_full ? with_option(spec, *option) : spec)};
    }
    const auto& program = task_.sides[side].program;
    if (call.runtime != "torch" || !program) return std::nullopt;
    std::vector<PortPair> outputs = network_.ports[outward];
    std::ranges::sort(outputs, {}, [&](const PortPair& ports) { return ports[is_file(0) ? 0 : 1]; });
    std::vector<std::string> order(1);
    for (const PortPair& ports : outputs) order[0] += fmt::format("{} ", ports[side]);
    for (size_t index = 0; index < call.names[inward].size(); ++index) order.push_back(sample_name(side, index));
    auto [server, spec] = program->serve(task_.folder / std::to_string(side), call.run, call.network, order);
    return LoadableModel{fmt::format("{} ({})", call.network, side == 0 ? "live" : "test"), spec, std::move(server)};
  }

  InputOptions samples() const {
    InputOptions inputs;
    for (const CallPair* pair : worst_) {
      Tensors& sample = inputs.samples.emplace_back((*pair)[0].tensors(inward));
      const std::vector<PairedTensor> paired = network_.tensors(*pair, inward);
      for (size_t i = 0; i < paired.size() && source_ == 1; ++i)
        sample.at(network_.ports[inward][i][0]).tensor = astype(paired[i].test, paired[i].reference.dtype());
      for (size_t i = 0; i < sample.size(); ++i) sample[i].name = sample_name(0, i);
    }
    return inputs;
  }

  void by_models() {
    const Comparison found = task_.jobs
                                 .locate({{.model = models_[0]->model,
                                           .test_model = models_[1]->model,
                                           .reference = models_[0]->spec,
                                           .tests = {models_[1]->spec},
                                           .inputs = samples(),
                                           .criteria = criteria_,
                                           .settings = task_.options.settings,
                                           .quick = task_.options.quick}})
                                 .comparisons.front();
    if (found.error) throw Error(*found.error);
    // The program has its own settings of the runtime and its own buffers, of which the engine knows nothing.
    double allowed = 0;
    for (const Check& check : found.checks) {
      for (const OutputResult& output : check.name == "as_configured" ? check.outputs : std::vector<OutputResult>())
        allowed = std::max(
            {allowed, output.relative_l2, check.precision <= Precision::fp32 ? found.resolution.value_or(0) : 0});
    }
    if (found.verdict != Verdict::match || error_ <= policy::most_error_in_program * allowed) {
      report_.comparison = found;
    } else {
      by_recorded_outputs();
      if (report_.comparison->verdict != Verdict::match)
        report_.stage.sentences.emplace_back(
            "The two models agree when twinrun runs them, so look at how the app sets up its runtime and its buffers.");
    }
  }

  // Against the reference's measured noise if its model can be loaded, and otherwise against the stated bound.
  void by_recorded_outputs() {
    const std::array folders = {task_.folder / "reference", task_.folder / "test"};
    std::vector<std::string> names;
    if (models_[0]) {
      attempt([&] {
        const RunResult recorded = task_.jobs.run({models_[0]->model,
                                                   models_[0]->spec,
                                                   samples(),
                                                   folders[0],
                                                   {task_.options.boxes.precision},
                                                   true,
                                                   task_.options.settings});
        names = names_of(recorded.outputs);
      });
    }
    std::vector<PortPair> outputs = network_.ports[outward];
    std::ranges::sort(outputs, {}, [&](const PortPair& ports) { return ports[is_file(0) ? 0 : 1]; });
    for (size_t i = 0; i < worst_.size(); ++i) {
      std::array<Tensors, 2> sides;
      const std::vector<PairedTensor> paired = network_.tensors(*worst_[i], outward);
      for (size_t k = 0; k < outputs.size(); ++k) {
        const PairedTensor& each = paired[static_cast<size_t>(std::ranges::find(network_.ports[outward], outputs[k]) -
                                                              network_.ports[outward].begin())];
        const std::vector<std::string>& own = network_.first_call(0).names[outward];
        const bool is_named = outputs[k][0] < own.size() && std::ranges::count(names, own[outputs[k][0]]) > 0;
        const std::string name = is_named           ? own[outputs[k][0]]
                                 : k < names.size() ? names[k]
                                                    : fmt::format("output_{}", k);
        sides[0].push_back({name, each.reference});
        sides[1].push_back({name, each.test});
      }
      for (size_t side = names.empty() ? 0 : 1; side < 2; ++side) {
        fs::create_directories(folders[side]);
        write_npz(folders[side] / fmt::format("call_{}.npz", i), sides[side]);
      }
    }
    Criteria criteria = criteria_;
    if (names.empty()) criteria.ignored_outputs.clear();
    report_.comparison = task_.jobs
                             .diff({.reference = folders[0],
                                    .test = folders[1],
                                    .criteria = criteria,
                                    .settings = task_.options.settings,
                                    .quick = task_.options.quick})
                             .comparisons.front();
    report_.comparison->notes.clear();
    // The stated bound knows nothing of the model, and a deep one may round by more.
    if (Comparison& found = *report_.comparison; found.verdict == Verdict::mismatch && names.empty() &&
                                                 found.causes.empty() && error_ <= policy::most_fp32_network_error) {
      found.verdict = Verdict::inconclusive;
      found.not_run = {{"network", "That may be rounding, which cannot be measured without the reference's model.",
                        "Give the reference as a command, or compare the two models with `twinrun compare`."}};
    }
    if (report_.comparison->verdict == Verdict::mismatch && !criteria.precision)
      report_.stage.notes.emplace_back(
          "The app's network was held to fp32. If it is meant to run below that, give --precision.");
  }

  const NetworkPair& network_;
  size_t source_;
  const NetworkTask& task_;
  std::vector<const CallPair*> worst_;
  double error_ = 0;
  Criteria criteria_;
  std::array<std::optional<LoadableModel>, 2> models_;
  NetworkReport report_;
};

}  // namespace

double outputs_apart(const NetworkPair& network) {
  double largest = 0;
  bool varies = false;
  for (const CallPair& pair : network.calls) {
    for (const PairedTensor& each : network.tensors(pair, outward)) {
      largest = std::max(largest, bounds_apart(each));
      const Statistics found = statistics(each.reference, each.reference);
      varies = varies || found.reference_min < found.reference_max || (found.count == 1 && found.reference_max != 0);
    }
  }
  return varies ? largest : INFINITY;
}

NetworkReport judge_network(const NetworkPair& network, size_t source, const NetworkTask& task) {
  NetworkReport report;
  if (network.ports[outward].empty()) {
    report.stage.say(Verdict::inconclusive,
                     "The two networks give outputs that cannot be paired, so they end at different places.");
    report.stage.advice = "Mark a tensor that both programs have, or export the model as far as the reference's goes.";
  } else if (outputs_apart(network) <= 1) {
    report.stage.say(Verdict::match, "On the same tensors it gives the same outputs.");
  } else {
    return NetworkJudge(network, source, task).run();
  }
  return report;
}

}  // namespace twinrun
