// What the inputs of a decoder say about how it must be fed.
#pragma once

#include "sequence/model_config.h"
#include "sequence/state.h"

namespace twinrun {

// The sizes that an export for a static runtime has fixed.
struct FixedSizes {
  bool reads_one_token = false;  // It takes even its prompt token by token.
  std::optional<int64_t> cache;  // The positions that its cache has room for.
  std::optional<int64_t> mask;
  // Its cache shifts, so that the newest token is the last. Any other is written from its start.
  bool shifts_cache = false;

  bool any() const { return reads_one_token || cache || mask; }
};

FixedSizes fixed_sizes_of(const std::vector<Port>& inputs);
// A mask [batch, length] at its fixed length.
Tensor at_fixed_length(const Tensor& mask, const FixedSizes& sizes);
// Whether the input takes the keys or the values of attention, as past_key_values.0.key does.
bool is_attention_cache(const std::string& input);
// A cache is [batch, heads, length, head size], and its port may leave the last open.
Port with_head_size(Port port, const ModelConfig& config);

// Throws unless each input is made of tokens or pictures, or is fed by one of the links.
void require_supplied(const ModelOnBackend& side, const std::vector<Port>& inputs, const std::vector<StateLink>& links);
// Throws if the model's files show that it cannot be run over steps. It loads nothing.
void require_steppable(const ModelOnBackend& side, const std::vector<StateLink>& stated);

}  // namespace twinrun
