#include "passes/sample_pass.h"

#include <algorithm>
#include <future>

#include <fmt/format.h>

#include "core/progress.h"
#include "core/text.h"
#include "execution/memory_budget.h"
#include "graph/facts.h"
#include "passes/adaptation.h"

namespace twinrun {
namespace {

// When the sides take turns in memory, each runs this many samples for one load. That is faster than one, and a state
// that leaks from a sample into the next still shows.
constexpr size_t samples_per_turn = 8;

using SampleOutputs = std::map<Runner*, std::shared_future<Tensors>>;

bool must_take_turns(const std::vector<CheckRun*>& check_runs) {
  const std::shared_ptr<MemoryBudget>& memory = check_runs.front()->test->side().memory;
  return memory && memory->is_short();
}

std::vector<SampleOutputs> run_in_turns(const std::vector<CheckRun*>& check_runs, const std::vector<Sample>& samples) {
  std::vector<SampleOutputs> outputs(samples.size());
  for (const CheckRun* check_run : check_runs) {
    for (Runner* runner : {check_run->test.get(), check_run->reference.get()}) {
      for (size_t i = 0; i < samples.size() && !outputs[i].contains(runner); ++i) {
        // The future keeps an error until the sample is judged.
        outputs[i][runner] = std::async(std::launch::deferred, [&] { return runner->run(samples[i].tensors); });
        outputs[i][runner].wait();
      }
    }
  }
  return outputs;
}

// The sides that are not yet among `outputs` run at the same time.
void run_sample(const std::vector<CheckRun*>& check_runs, size_t index, const Sample& sample, SampleOutputs outputs) {
  std::map<Perturber*, std::map<Precision, Noise>> noises;
  for (const CheckRun* check_run : check_runs) {
    for (Runner* runner : {check_run->reference.get(), check_run->test.get()}) {
      if (!outputs.contains(runner))
        outputs[runner] = std::async(std::launch::async, [runner, &sample] { return runner->run(sample.tensors); });
    }
    const Precision precision = check_run->rule().precision;
    noises[check_run->perturber.get()].try_emplace(precision, precision, *check_run->perturber, sample.tensors);
  }
  const auto noise_of = [&](const CheckRun* check_run) -> Noise& {
    return noises.at(check_run->perturber.get()).at(check_run->rule().precision);
  };
  for (const CheckRun* check_run : check_runs) {
    if (!check_run->rule().has_whole_tolerance() && !check_run->yardstick) noise_of(check_run).prefetch();
  }
  for (CheckRun* check_run : check_runs) {
    check_run->attempt("sample: " + sample.name, [&] {
      const Tensors& reference = outputs[check_run->reference.get()].get();
      noise_of(check_run).set_reference(reference);
      check_run->add(index, sample, reference, outputs[check_run->test.get()].get(), noise_of(check_run));
    });
  }
}

}  // namespace

SamplePass::SamplePass(Sides& sides, const CompareOptions& options, const std::optional<Samples>& samples)
    : progress_(options.settings.progress) {
  // ONNX files declare their inputs, so a mistake in the inputs can be reported without waiting for any runtime to
  // load.
  const bool all_onnx =
      std::ranges::all_of(sides, [](const PendingSide& each) { return each.side && each.side->graph; });
  if (samples || all_onnx)
    samples_ = samples ? *samples : open_inputs(options.inputs, signatures_of(sides), options.settings.seed);
  load_sides(sides, options.settings, [&] {
    const std::optional<graph::Model>& model = sides.front().side->graph;
    const Precision own = model ? graph::float_precision(*model) : Precision::fp32;
    if (!MatchRule{.criteria = options.criteria}.has_whole_tolerance())
      sides.front().perturber->open(std::max(own, options.criteria.precision.value_or(own)));
  });
  if (!samples && !all_onnx && can_run(sides)) samples_ = open_and_adapt(sides, options);
}

void SamplePass::run(const std::vector<CheckRun*>& check_runs, const PassWatcher& watcher) {
  std::vector<CheckRun*> running = check_runs;
  for (size_t index = 0; index < samples_.size() && !running.empty();) {
    report_progress(progress_, "Comparing", index, samples_.size());
    const bool in_turns = must_take_turns(running);
    std::vector<Sample> turn;
    while (turn.size() < (in_turns ? samples_per_turn : 1) && index + turn.size() < samples_.size())
      turn.push_back(samples_.at(index + turn.size()));
    std::vector<SampleOutputs> outputs = in_turns ? run_in_turns(running, turn) : std::vector<SampleOutputs>(1);
    for (size_t i = 0; i < turn.size() && !running.empty(); ++i, ++index) {
      run_sample(running, index, turn[i], std::move(outputs[i]));
      if (watcher.on_inputs) watcher.on_inputs(turn[i].tensors);
      std::erase_if(running, [](const CheckRun* check_run) { return check_run->error.has_value(); });
    }
  }
}

std::vector<SinglePass> SamplePass::single_passes(const CheckRun& check_run) {
  return {{check_run.reference.get(), check_run.test.get(), samples_, check_run.accumulator.worst_index()}};
}

void SamplePass::describe(const CheckRun& check_run, Comparison& comparison) {
  const Runner& test = *check_run.test;
  if (const auto& settings = test.info().settings; settings.contains("adapted"))
    comparison.notes.push_back(fmt::format("On the test side, {}.", settings.at("adapted")));
  const auto ours = check_run.reference->signature();
  const auto theirs = test.signature();
  if (ours && theirs && ours->ports.size() > 1 &&
      !std::ranges::is_permutation(names_of(ours->ports), names_of(theirs->ports))) {
    comparison.notes.push_back(fmt::format(
        "The inputs are {} on the reference and {} on the test side; those with other names go by position.",
        quoted_list(names_of(ours->ports)), quoted_list(names_of(theirs->ports))));
  }
  if (test.side().memory && test.side().memory->is_short())
    comparison.notes.emplace_back(
        "The sides do not fit in memory together, so they took turns. Each turn began with a new load, so a fault that "
        "needs a long run of calls could be missed.");
}

}  // namespace twinrun
