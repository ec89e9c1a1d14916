#include "passes/step_noise.h"

#include <algorithm>

#include "core/arrays.h"
#include "core/fail.h"
#include "execution/streaming.h"
#include "sequence/distributions.h"

namespace twinrun {

TokenPerturber::TokenPerturber(TokenModel& reference, TokenModel& subject, const Settings& settings)
    : subject_(subject), is_reference_(&subject == &reference), seed_(settings.seed) {
  // PyTorch adds the noise in the process that is loaded already.
  if (subject.is_pytorch()) return;
  decoder_.emplace(reference.decoder().side(), subject.decoder().side(), settings);
  if (subject.encoder() != nullptr) encoder_.emplace(reference.decoder().side(), subject.encoder()->side(), settings);
}

bool TokenPerturber::is_streamed() const { return twinrun::is_streamed(subject_.decoder().side()); }

std::vector<Tensors> TokenPerturber::run_part(Runner& runner, std::optional<Perturber>& perturber,
                                              const std::vector<Tensors>& feeds,
                                              const std::vector<Rounding>& roundings) {
  if (!perturber) {
    const bool is_plain = std::ranges::all_of(roundings, [](const Rounding& each) { return each.unit == 0; });
    return runner.run_all(feeds, is_plain ? std::vector<Rounding>() : roundings);
  }
  std::vector<Tensors> outputs;
  while (outputs.size() < feeds.size()) {
    const Rounding& rounding = roundings[outputs.size()];
    std::vector<Tensors> alike;
    for (size_t i = outputs.size(); i < feeds.size() && roundings[i] == rounding; ++i) alike.push_back(feeds[i]);
    auto found = perturber->run_all(alike, rounding);
    if (!found) {
      obstacle_ = perturber->obstacle();
      fail_runtime("{}", obstacle_.reason);
    }
    std::ranges::move(*found, std::back_inserter(outputs));
  }
  return outputs;
}

std::vector<StepOutputs> TokenPerturber::run(std::span<const Generation* const> generations,
                                             std::span<const Rounding> roundings) {
  std::vector<StepOutputs> found(generations.size() * roundings.size());
  try {
    std::vector<Tensors> feeds;
    std::vector<Rounding> of_feeds;
    for (const Rounding& rounding : roundings) {
      for (const Generation* generation : generations) {
        const TokenBatch batch = subject_.batch_of(generation->prompt, generation->tokens_read());
        Tensors carried = subject_.config().has_encoder ? batch.encoder_inputs() : Tensors{};
        if (subject_.encoder() != nullptr && find(carried, "encoder_hidden_states") == nullptr) {
          const auto encoded = run_part(*subject_.encoder(), encoder_, {subject_.encoder_feed(batch)}, {rounding});
          carried = {{"encoder_hidden_states", copy(encoded.front().front().tensor)}};
        }
        feeds.push_back(subject_.feed_for_last(generation->tokens.size(), batch, carried));
        of_feeds.push_back(rounding);
      }
    }
    const std::vector<Tensors> outputs = run_part(subject_.decoder(), decoder_, feeds, of_feeds);
    for (size_t i = 0; i < found.size(); ++i) {
      found[i] = by_step(subject_.without_cache(outputs[i]), generations[i % generations.size()]->tokens.size());
      if (found[i].empty()) obstacle_.reason = "it gives the logits of the last position only";
    }
  } catch (const Error& error) {
    obstacle_.keep(error);
  }
  return found;
}

PerturbedRuns::PerturbedRuns(TokenPerturber& perturber, std::vector<const Generation*> generations)
    : perturber_(perturber), generations_(std::move(generations)) {
  for (size_t row = 0; row < generations_.size() && perturber.runs_plainly(); ++row) {
    if (generations_[row]->is_one_pass) runs_[key_of(row, {})] = generations_[row]->outputs;
  }
}

void PerturbedRuns::make(std::span<const Rounding> roundings) { make(0, generations_.size(), roundings); }

void PerturbedRuns::make(size_t first_row, size_t rows, std::span<const Rounding> roundings) {
  std::vector<StepOutputs> made = perturber_.run(std::span(generations_).subspan(first_row, rows), roundings);
  for (size_t i = 0; i < made.size(); ++i) {
    const size_t row = first_row + i % rows;
    const Rounding& rounding = roundings[i / rows];
    StepOutputs& steps = runs_[key_of(row, rounding)] = std::move(made[i]);
    if (rounding.unit == 0) continue;
    const StepOutputs& plain = steps_with(row, {});
    for (size_t step = 0; step < std::min(steps.size(), plain.size()); ++step)
      steps[step].front().tensor = without_common_shift(plain[step].front().tensor, steps[step].front().tensor);
  }
}

const StepOutputs& PerturbedRuns::steps_with(size_t row, const Rounding& rounding) {
  if (!runs_.contains(key_of(row, rounding))) {
    // The later prompts are likely to need this run too.
    make(row, perturber_.is_streamed() ? generations_.size() - row : 1, std::span(&rounding, 1));
  }
  return runs_.at(key_of(row, rounding));
}

Noise PromptNoise::at(size_t step, const Tensors& reference, Precision precision, std::span<const int64_t> listed) {
  step_ = step;
  listed_.assign(listed.begin(), listed.end());
  Noise noise(precision, *this, no_inputs_);
  noise.set_reference(reference);
  return noise;
}

std::optional<Tensors> PromptNoise::run(const Tensors& /*inputs*/, const Rounding& rounding) {
  const StepOutputs& steps = runs_.steps_with(row_, rounding);
  if (step_ >= steps.size()) return std::nullopt;
  if (listed_.empty()) return steps[step_];
  return Tensors{{"logits", log_probabilities_of(steps[step_].front().tensor, listed_)}};
}

}  // namespace twinrun
