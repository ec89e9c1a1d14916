#include "passes/step_noise.h"

#include "core/arrays.h"
#include "core/fail.h"
#include "sequence/distributions.h"

namespace twinrun {

TokenPerturber::TokenPerturber(TokenModel& reference, TokenModel& subject, const Settings& settings)
    : subject_(subject), seed_(settings.seed) {
  // PyTorch adds the noise in the process that is loaded already.
  if (subject.is_pytorch()) return;
  decoder_.emplace(reference.decoder().side(), subject.decoder().side(), settings);
  if (subject.encoder() != nullptr) encoder_.emplace(reference.decoder().side(), subject.encoder()->side(), settings);
}

Tensors TokenPerturber::run_part(Runner& runner, std::optional<Perturber>& perturber, const Tensors& feed,
                                 const Rounding& rounding) {
  if (!perturber) return rounding.unit == 0 ? runner.run(feed) : runner.run(feed, rounding);
  if (auto outputs = perturber->run(feed, rounding)) return *outputs;
  obstacle_ = perturber->obstacle();
  fail_runtime("{}", obstacle_.reason);
}

std::vector<Tensors> TokenPerturber::run(const Prompt& prompt, std::span<const int64_t> tokens,
                                         const Rounding& rounding) {
  try {
    const TokenBatch batch = subject_.batch_of(prompt, tokens.first(tokens.size() - 1));
    Tensors carried = subject_.config().has_encoder ? batch.encoder_inputs() : Tensors{};
    if (subject_.encoder() != nullptr && find(carried, "encoder_hidden_states") == nullptr) {
      const Tensors encoded = run_part(*subject_.encoder(), encoder_, subject_.encoder_feed(batch), rounding);
      carried = {{"encoder_hidden_states", copy(encoded.front().tensor)}};
    }
    const Tensors feed = subject_.decoder_feed(batch, 0, carried);
    auto steps = by_step(subject_.without_cache(run_part(subject_.decoder(), decoder_, feed, rounding)), tokens.size());
    if (steps.empty()) obstacle_.reason = "it gives the logits of the last position only";
    return steps;
  } catch (const Error& error) {
    obstacle_.keep(error);
    return {};
  }
}

std::vector<Tensors> by_step(const Tensors& outputs, size_t steps) {
  const auto length = static_cast<size_t>(outputs.front().tensor.shape()[1]);
  std::vector<Tensors> found(length < steps ? 0 : steps);
  for (size_t step = 0; step < found.size(); ++step) {
    for (const auto& [name, tensor] : outputs) {
      const bool has_positions = tensor.shape().size() >= 2 && std::cmp_equal(tensor.shape()[1], length);
      found[step].push_back({name, has_positions ? at_position(tensor, 0, length - steps + step) : tensor});
    }
  }
  return found;
}

Noise PromptNoise::at(size_t step, const Tensors& reference, Precision precision, std::span<const int64_t> listed) {
  step_ = step;
  listed_.assign(listed.begin(), listed.end());
  Noise noise(precision, *this, no_inputs_);
  noise.set_reference(reference);
  return noise;
}

const std::vector<Tensors>& PromptNoise::steps_with(const Rounding& rounding) {
  const std::tuple key(rounding.seed, rounding.unit, rounding.really);
  if (const auto found = runs_.find(key); found != runs_.end()) return found->second;
  std::vector<Tensors> steps = perturber_.run(prompt_, tokens_, rounding);
  if (rounding.unit > 0) {
    const std::vector<Tensors>& plain = steps_with({});
    for (size_t i = 0; i < std::min(steps.size(), plain.size()); ++i)
      steps[i].front().tensor = without_common_shift(plain[i].front().tensor, steps[i].front().tensor);
  }
  return runs_[key] = std::move(steps);
}

std::optional<Tensors> PromptNoise::run(const Tensors& /*inputs*/, const Rounding& rounding) {
  const std::vector<Tensors>& steps = steps_with(rounding);
  if (step_ >= steps.size()) return std::nullopt;
  if (listed_.empty()) return steps[step_];
  return Tensors{{"logits", log_probabilities_of(steps[step_].front().tensor, listed_)}};
}

}  // namespace twinrun
