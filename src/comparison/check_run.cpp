#include "comparison/check_run.h"

#include <future>

#include "core/progress.h"

namespace twinrun {
namespace {

// With a tolerance for the whole model, noise is not needed.
bool needs_noise(const MatchRule& rule) { return !rule.tolerance_for(""); }

void run_sample(const std::vector<CheckRun*>& check_runs, size_t index, const Sample& sample) {
  std::map<Perturber*, std::map<Precision, Noise>> noises;
  std::map<Runner*, std::shared_future<Tensors>> outputs;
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
  for (size_t index = 0; index < samples.size() && !running.empty(); ++index) {
    report_progress(progress, "Comparing", index, samples.size());
    const Sample sample = samples.at(index);
    run_sample(running, index, sample);
    watch(sample);
    std::erase_if(running, [](const CheckRun* check_run) { return check_run->error.has_value(); });
  }
}

}  // namespace twinrun
