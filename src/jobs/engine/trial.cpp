#include "jobs/engine/trial.h"

#include <future>

namespace twinrun {
namespace {

// With a tolerance for the whole model, noise is not needed.
bool needs_noise(const Rule& rule) { return !rule.tolerance_for(""); }

void run_sample(const std::vector<Trial*>& trials, size_t index, const Sample& sample) {
  std::map<Perturber*, std::map<Precision, Noise>> noises;
  std::map<Runner*, std::shared_future<Tensors>> outputs;
  for (const Trial* trial : trials) {
    for (Runner* runner : {trial->reference.get(), trial->test.get()}) {
      if (!outputs.contains(runner))
        outputs[runner] = std::async(std::launch::async, [runner, &sample] { return runner->run(sample.tensors); });
    }
    const Precision precision = trial->tally.rule().precision;
    noises[trial->perturber.get()].try_emplace(precision, precision, *trial->perturber, sample.tensors);
  }
  for (const Trial* trial : trials) {
    if (needs_noise(trial->tally.rule()))
      noises.at(trial->perturber.get()).at(trial->tally.rule().precision).prefetch();
  }
  for (Trial* trial : trials) {
    Noise& noise = noises.at(trial->perturber.get()).at(trial->tally.rule().precision);
    try {
      const Tensors& reference = outputs[trial->reference.get()].get();
      noise.set_reference(reference);
      trial->tally.add(index, sample, reference, outputs[trial->test.get()].get(), noise);
    } catch (const Error& error) {
      if (error.failure().kind == ErrorKind::input) throw;
      trial->error = error.failure();
      trial->error->message += " (sample: " + sample.name + ")";
    }
  }
}

}  // namespace

void report_progress(const Progress& progress, std::string_view step, size_t done, size_t total) {
  if (progress) progress(step, done, total);
}

void run_trials(const std::vector<Trial*>& trials, const Samples& samples, const Progress& progress) {
  std::vector<Trial*> running = trials;
  for (size_t index = 0; index < samples.size() && !running.empty(); ++index) {
    report_progress(progress, "Comparing", index, samples.size());
    run_sample(running, index, samples.at(index));
    std::erase_if(running, [](const Trial* trial) { return trial->error.has_value(); });
  }
}

}  // namespace twinrun
