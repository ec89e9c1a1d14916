#include "diagnosis/locate/faulty_pass.h"

#include <algorithm>

#include <fmt/format.h>

#include "core/text.h"
#include "diagnosis/causes/reruns.h"

namespace twinrun {
namespace {

// Whether a model is right on the test side with this option.
using OptionTrial = std::function<bool(const Option&)>;

bool passes_trial(const OptionTrial& trial, const Option& option) {
  try {
    return trial(option);
  } catch (const Error&) {
    return false;  // Some models cannot run without some of the passes.
  }
}

// The option that turns off one pass, with which the trial succeeds.
std::optional<Option> bisect_passes(const ModelOnBackend& side, const OptionTrial& trial) {
  // A runtime may limit the length of an option's value, so the passes are first tried in groups.
  constexpr size_t group = 32;
  const Capabilities capabilities = side.backend->capabilities();
  const auto without = [&](std::span<const std::string> passes) {
    std::vector<std::string> names(passes.begin(), passes.end());
    if (const auto own = side.spec.option(capabilities.disabled_passes_option)) names.insert(names.begin(), *own);
    return Option{capabilities.disabled_passes_option, join(names, ";")};
  };
  const std::span all(capabilities.optimizer_passes);
  for (size_t first = 0; first < all.size(); first += group) {
    auto passes = all.subspan(first, std::min(group, all.size() - first));
    bool is_proved = passes_trial(trial, without(passes));
    if (!is_proved) continue;
    while (passes.size() > 1) {
      const auto front = passes.first(passes.size() / 2);
      is_proved = passes_trial(trial, without(front));
      passes = is_proved ? front : passes.subspan(front.size());
    }
    if (is_proved || passes_trial(trial, without(passes))) return without(passes);
  }
  return std::nullopt;
}

// Each trial loads its model, so the pass is sought on a culprit's few nodes, and only proved on the whole model.
std::optional<Option> find_faulty_pass(CheckRun& check_run, const std::vector<Finding>& culprits) {
  const ModelOnBackend& side = check_run.test->side();
  const OptionTrial on_whole = [&](const Option& option) {
    Runner runner(side.with(option));
    return cure_by_runner(runner, check_run).has_value();
  };
  if (!culprits.empty() && culprits.front().replay && !culprits.front().expects_other_model) {
    const Replay& replay = *culprits.front().replay;
    const auto pass = bisect_passes(side, [&](const Option& option) {
      const Tensors got = Runner(side.with(option).with(replay.model)).run(replay.inputs);
      return replay.ratio_of(replay.expected, got) <= replay.rule.limit();
    });
    if (pass && passes_trial(on_whole, *pass)) return pass;
  }
  return bisect_passes(side, on_whole);
}

}  // namespace

void name_faulty_pass(ComparisonRun& run, const std::vector<Finding>& culprits) {
  const auto cause = std::ranges::find(run.causes, CauseKind::optimizer, &ProvedCause::kind);
  CheckRun* failed = run.most_isolating_failure();
  if (cause == run.causes.end() || failed == nullptr) return;
  const auto pass = find_faulty_pass(*failed, culprits);
  if (!pass) return;
  cause->evidence += fmt::format(". The pass {} does it", split(pass->second, ";").back());
  cause->advice += fmt::format(" To keep the other passes, use {}:{}={}.", failed->test->side().spec.name, pass->first,
                               pass->second);
  cause->settings.push_back(*pass);
  const Cause result = to_result(*cause);
  *std::ranges::find(run.comparison.causes, result.kind, &Cause::kind) = result;
}

}  // namespace twinrun
