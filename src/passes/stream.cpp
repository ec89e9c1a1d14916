#include "passes/stream.h"

#include "core/arrays.h"
#include "core/fail.h"
#include "core/text.h"

namespace twinrun {

Tensors StreamState::feed(Tensors chunk) const {
  for (const auto& [name, tensor] : state_) put(chunk, name, tensor);
  return chunk;
}

void StreamState::take_from(const Tensors& outputs) {
  for (const auto& [names, place] : links_) {
    const Tensor* state = find(outputs, names.output);
    if (state == nullptr && place && *place < outputs.size()) state = &outputs[*place].tensor;
    if (state == nullptr)
      fail_input("--state names the output '{}', and the outputs are {}", names.output, quoted_list(names_of(outputs)));
    put(state_, names.input, copy(*state));
  }
}

Noise StreamNoise::at(size_t step, const Tensors& reference, Precision precision) {
  step_ = step;
  Noise noise(precision, *this, no_inputs_);
  noise.set_reference(reference);
  return noise;
}

std::optional<Tensors> StreamNoise::run(const Tensors& /*inputs*/, const Rounding& rounding) {
  const std::tuple key(rounding.seed, rounding.unit, rounding.really);
  Run& each = runs_.try_emplace(key, Run{StreamState(links_)}).first->second;
  for (; each.steps_done <= step_ && (each.steps_done == 0 || each.outputs); ++each.steps_done) {
    each.outputs = perturber_->run(each.state.feed(chunks_.at(each.steps_done).tensors), rounding);
    if (each.outputs) each.state.take_from(*each.outputs);
  }
  return each.outputs;
}

}  // namespace twinrun
