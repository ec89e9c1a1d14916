#include "selftest/conformance.h"

#include <algorithm>
#include <chrono>
#include <cmath>

#include <fmt/ranges.h>

#include "core/arrays.h"
#include "core/progress.h"
#include "core/text.h"
#include "execution/runner.h"
#include "graph/parse.h"
#include "model/format.h"
#include "selftest/cases.h"
#include "verdict/policy.h"

namespace twinrun {
namespace {

constexpr size_t timed_runs = 20;

struct Outcome {
  std::string_view name;
  Verdict verdict;
};

constexpr Outcome passed{"passed", Verdict::match};
constexpr Outcome wrong{"wrong", Verdict::mismatch};
constexpr Outcome failed{"error", Verdict::error};
constexpr Outcome unsupported{"unsupported", Verdict::match};

struct Ending {
  Outcome outcome = passed;
  std::string detail;
  std::optional<Failure> error;
};

// What the back end is known to lack for the case. Empty if it lacks nothing.
std::string known_limit(const ConformanceCase& each, const Capabilities& capabilities) {
  if (each.request == Request::profile && !capabilities.profiles) return "it gives no time for each layer";
  for (const Tensors& tensors : {each.runs.front().inputs, each.runs.front().outputs}) {
    for (const auto& [name, tensor] : tensors) {
      if (tensor.dtype() != DType::float32 && !capabilities.keeps_types) return "it computes in float32 alone";
      if (tensor.size() == 0 && !capabilities.takes_empty_tensors) return "it takes no empty tensor";
    }
  }
  return "";
}

ModelOnBackend with_case(ModelOnBackend side, const ConformanceCase& each, const fs::path& folder) {
  const Capabilities capabilities = side.backend->capabilities();
  if (each.request == Request::profile && capabilities.profiles) side = side.with(*capabilities.profiles);
  side.model = each.name;
  if (capabilities.takes_onnx) return side.with(graph::parse_graph(each.onnx));
  // Python would take a changed file of the same name for the module that it has imported already.
  std::string stem = each.name;
  std::ranges::replace(stem, ' ', '_');
  write_file(folder / (stem + ".py"), fmt::format("import torch\n\n\ndef build():\n    return {}\n", each.torch));
  side.model = folder / (stem + ".py:build");
  return side;
}

// Outputs are paired by position. The right values in another type are a limit of the runtime, and no wrong answer.
Ending judge_run(const ConformanceCase& each, size_t run, const Tensors& outputs) {
  const Tensors& expected = each.runs[run].outputs;
  if (outputs.size() != expected.size())
    return {wrong, fmt::format("run {} gave {}, not {}", run + 1, counted(outputs.size(), "output"), expected.size())};
  Ending ending;
  for (size_t i = 0; i < expected.size(); ++i) {
    const auto& [name, right] = expected[i];
    const Tensor& got = outputs[i].tensor;
    const auto is_close = [](double a, double b) { return std::abs(a - b) <= policy::selftest_tolerance; };
    const bool same_shape = got.shape() == right.shape();
    const bool agrees = same_shape && std::ranges::equal(to_doubles(got), to_doubles(right), is_close);
    if (agrees && got.dtype() == right.dtype()) continue;
    const auto text = [&](const Tensor& tensor) {
      return same_shape && !agrees ? fmt::format("{}", to_doubles(tensor)) : type_text(tensor);
    };
    ending = {agrees && each.is_optional ? unsupported : wrong,
              fmt::format("run {} gave {} for '{}', not {}", run + 1, text(got), name, text(right))};
    if (ending.outcome.verdict != Verdict::match) break;
  }
  return ending;
}

Ending run_case(const ConformanceCase& each, Runner& runner) {
  std::vector<Tensors> inputs;
  for (const KnownRun& run : each.runs) inputs.push_back(run.inputs);
  if (each.request == Request::time) {
    const std::vector<double> times = runner.time(inputs.front(), {.most_runs = timed_runs}).runs_s;
    if (times.size() != timed_runs || std::ranges::min(times) <= 0)
      return {wrong, fmt::format("{} timed runs gave the seconds {}", timed_runs, times)};
  }
  if (each.request == Request::profile &&
      std::ranges::none_of(runner.profile(inputs.front(), timed_runs),
                           [](const LayerTime& layer) { return layer.seconds > 0; }))
    return {wrong, "no layer took any time"};
  // All runs are made before any is judged, since outputs must stay as they are after later runs.
  std::vector<Tensors> outputs = each.request == Request::run_all ? runner.run_all(inputs) : std::vector<Tensors>{};
  while (outputs.size() < inputs.size()) outputs.push_back(runner.run(inputs[outputs.size()]));
  Ending ending;
  for (size_t run = 0; run < inputs.size() && ending.outcome.verdict == Verdict::match; ++run) {
    if (Ending judged = judge_run(each, run, outputs[run]); !judged.detail.empty()) ending = judged;
  }
  return ending;
}

// A runtime may turn down an optional model. It may not crash on it, or take it and then fail.
Ending ending_of(const ConformanceCase& each, const Failure& failure) {
  const bool refuses = failure.stage != "start" && failure.stage != "run" && failure.how.empty();
  constexpr size_t longest_detail = 300;
  return {each.is_optional && refuses ? unsupported : failed, first_line(failure.message, longest_detail), failure};
}

}  // namespace

bool has_conformance_cases(const Capabilities& capabilities) {
  return capabilities.takes_onnx || capabilities.own_format == format_of(FormatKind::pytorch).name;
}

BackendSelftest check_conformance(const ModelOnBackend& side, const Progress& progress) {
  const Scratch scratch;
  const std::vector<ConformanceCase> cases = conformance_cases();
  BackendSelftest result{.backend = {.name = side.label, .backend = side.spec.name}};
  for (const ConformanceCase& each : cases) {
    report_progress(progress, "Checking " + side.label, result.cases.size(), cases.size());
    const auto start = std::chrono::steady_clock::now();
    Ending ending{unsupported, known_limit(each, side.backend->capabilities())};
    try {
      if (ending.detail.empty()) {
        Runner runner(with_case(side, each, scratch.path()));
        if (result.backend.version.empty()) result.backend = runner.report();
        ending = run_case(each, runner);
      }
    } catch (const Error& error) {
      ending = ending_of(each, error.failure());
    }
    const std::chrono::duration<double> taken = std::chrono::steady_clock::now() - start;
    result.cases.push_back({each.name, std::string(ending.outcome.name), ending.detail, ending.error, taken.count()});
    result.verdict = std::max(result.verdict, ending.outcome.verdict);
    if (ending.error && (ending.error->stage == "start" || ending.error->how == "host")) break;
  }
  result.backend.model.clear();
  return result;
}

}  // namespace twinrun
