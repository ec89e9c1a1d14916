// Which outputs of a model feed which of its inputs in the next step.
#pragma once

#include "execution/model_on_backend.h"

namespace twinrun {

// What the model's file declares. Both are empty for a format that does not, such as PyTorch.
struct DeclaredPorts {
  std::vector<Port> inputs;
  std::vector<Port> outputs;
};
DeclaredPorts declared_ports(const ModelOnBackend& side);

// Whether the name is one that outputs of a cache usually have, such as present.0.key.
bool is_cache_output(const std::string& name);
// Pairs the ports by the stated links, and by their usual names, as present.0.key and past_key_values.0.key.
std::vector<StateLink> pair_state(const std::vector<std::string>& outputs, const std::vector<std::string>& inputs,
                                  const std::vector<StateLink>& stated);
// The input that an output of a transformers model would feed.
std::string usual_input_of(const std::string& output);

// A cache before the first step: empty along its dynamic length, or zeros if its size is fixed.
Tensor initial_state(const Port& port, size_t rows);

// Whether the model reads tokens, has a cache, and takes no input that a sequence of tokens cannot supply.
bool is_cached_decoder(const ModelOnBackend& side, const std::vector<StateLink>& stated);

// An export for features keeps the configuration of the model with its head, so its outputs tell what it is.
bool gives_only_embeddings(const ModelOnBackend& side);
// Whether the model is known to give no next token, as an encoder or a classifier is.
bool cannot_generate(const ModelOnBackend& side);

}  // namespace twinrun
