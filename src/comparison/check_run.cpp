#include "comparison/check_run.h"

#include <future>

#include "core/progress.h"
#include "execution/memory_budget.h"

namespace twinrun {
namespace {

// With a tolerance for the whole model, noise is not needed.
bool needs_noise(const MatchRule& rule) { return !rule.tolerance_for(""); }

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
    const Precision precision = check_run->accumulator.rule().precision;
    noises[check_run->perturber.get()].try_emplace(precision, precision, *check_run->perturber, sample.tensors);
  }
  for (const CheckRun* check_run : check_runs) {
    if (needs_noise(check_run->accumulator.rule()))
      noises.at(check_run->perturber.get()).at(check_run->accumulator.rule().precision).prefetch();
  }
  for (CheckRun* check_run : check_runs) {
    Noise& noise = noises.at(check_run->perturber.get()).at(check_run->accumulator.rule().precision);
    try {
      const Tensors& reference = outputs[check_run->reference.get()].get();
      noise.set_reference(reference);
      check_run->accumulator.add(index, sample, reference, outputs[check_run->test.get()].get(), noise);
    } catch (const Error& error) {
      if (error.failure().kind == ErrorKind::input) throw;
      check_run->error = error.failure();
      check_run->error->message += " (sample: " + sample.name + ")";
    }
  }
}

}  // namespace

void run_checks(const std::vector<CheckRun*>& check_runs, const Samples& samples, const Progress& progress,
                const std::function<void(const Sample&)>& watch) {
  std::vector<CheckRun*> running = check_runs;
  for (size_t index = 0; index < samples.size() && !running.empty();) {
    report_progress(progress, "Comparing", index, samples.size());
    const bool in_turns = must_take_turns(running);
    std::vector<Sample> turn;
    while (turn.size() < (in_turns ? samples_per_turn : 1) && index + turn.size() < samples.size())
      turn.push_back(samples.at(index + turn.size()));
    std::vector<SampleOutputs> outputs = in_turns ? run_in_turns(running, turn) : std::vector<SampleOutputs>(1);
    for (size_t i = 0; i < turn.size() && !running.empty(); ++i, ++index) {
      run_sample(running, index, turn[i], std::move(outputs[i]));
      watch(turn[i]);
      std::erase_if(running, [](const CheckRun* check_run) { return check_run->error.has_value(); });
    }
  }
}

}  // namespace twinrun
