// A model that reads a stream chunk by chunk and passes its state on, as a voice detector does.
#pragma once

#include "verdict/perturber.h"

namespace twinrun {

// A link as the user stated it. A side whose outputs have other names gives the state at the same place.
struct StreamLink {
  StateLink names;
  std::optional<size_t> place;
};

// The state of one run over the chunks.
class StreamState {
 public:
  explicit StreamState(const std::vector<StreamLink>& links) : links_(links) {}

  // The chunk with the state so far. Before the first step, the chunk's own values stand.
  Tensors feed(Tensors chunk) const;
  void take_from(const Tensors& outputs);

 private:
  const std::vector<StreamLink>& links_;
  Tensors state_;
};

// Perturbed runs over the same chunks. Each keeps its own state, so rounding adds up in it as it does on the test side.
class StreamNoise : public NoiseSource {
 public:
  StreamNoise(std::shared_ptr<Perturber> perturber, const Samples& chunks, const std::vector<StreamLink>& links)
      : perturber_(std::move(perturber)), chunks_(chunks), links_(links) {}

  // The noise of a step, counted from 0. The steps must be asked for in order.
  Noise at(size_t step, const Tensors& reference, Precision precision);
  std::optional<Tensors> run(const Tensors& inputs, const Rounding& rounding) override;
  uint64_t seed() const override { return perturber_->seed(); }
  const Obstacle& obstacle() const override { return perturber_->obstacle(); }

 private:
  struct Run {
    StreamState state;
    size_t steps_done = 0;
    std::optional<Tensors> outputs;
  };

  std::shared_ptr<Perturber> perturber_;
  const Samples& chunks_;
  const std::vector<StreamLink>& links_;
  size_t step_ = 0;
  Tensors no_inputs_;
  std::map<std::tuple<float, float, float>, Run> runs_;
};

}  // namespace twinrun
