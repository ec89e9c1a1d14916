#include "sequence/token_ports.h"

#include <algorithm>
#include <regex>

#include "core/arrays.h"
#include "core/fail.h"
#include "model/folder.h"
#include "sequence/token_batch.h"

namespace twinrun {
namespace {

std::optional<int64_t> size_of_axis(const Port& port, size_t rank, size_t axis) {
  const bool is_fixed = port.axes && port.axes->size() == rank && port.axes->at(axis).size > 0;
  return is_fixed ? std::optional(port.axes->at(axis).size) : std::nullopt;
}

bool is_picture_input(const std::string& name) { return name.starts_with("pixel_") || name == "image_sizes"; }

}  // namespace

bool is_attention_cache(const std::string& input) {
  static const std::regex pattern(R"(past_key_values\.\d+\.(decoder\.|encoder\.)?(key|value))");
  return std::regex_match(input, pattern);
}

FixedSizes fixed_sizes_of(const std::vector<Port>& inputs) {
  FixedSizes sizes;
  for (const Port& port : inputs) {
    if (port.name == "input_ids") sizes.reads_one_token = size_of_axis(port, 2, 1) == 1;
    if (port.name == "attention_mask") sizes.mask = size_of_axis(port, 2, 1);
    // What a decoder keeps of its encoder's output has that one's length.
    if (is_attention_cache(port.name) && port.name.find("encoder") == std::string::npos)
      sizes.cache = std::max(sizes.cache, size_of_axis(port, 4, 2));
  }
  // The mask of such a cache covers the past and the new token.
  sizes.shifts_cache = sizes.cache && sizes.mask && *sizes.mask == *sizes.cache + 1;
  return sizes;
}

Tensor at_fixed_length(const Tensor& mask, const FixedSizes& sizes) {
  const int64_t length = mask.shape().back();
  if (!sizes.mask || *sizes.mask <= length) return mask;
  const std::vector<double> given = to_doubles(mask);
  std::vector<double> values(static_cast<size_t>(mask.shape().front() * *sizes.mask));
  for (int64_t row = 0; row < mask.shape().front(); ++row)
    std::copy_n(given.begin() + row * length, length,
                values.begin() + row * *sizes.mask + (sizes.shifts_cache ? *sizes.mask - length : 0));
  return from_doubles(mask.dtype(), {mask.shape().front(), *sizes.mask}, values);
}

Port with_head_size(Port port, const ModelConfig& config) {
  if (config.head_size && port.axes && port.axes->size() == 4 && port.axes->back().size < 0)
    port.axes->back().size = *config.head_size;
  return port;
}

void require_supplied(const ModelOnBackend& side, const std::vector<Port>& inputs,
                      const std::vector<StateLink>& links) {
  const auto takes = [&](const char* name) { return std::ranges::count(inputs, name, &Port::name) > 0; };
  const std::string model = side.model.string();
  if (side.model.stem().native().find("decoder_with_past") != std::string::npos && !takes("encoder_hidden_states") &&
      read_model_config(side.model).has_encoder)
    fail_input("{} cannot make the first step. Name its folder, or the decoder_model beside it", model);
  for (const Port& port : inputs) {
    if (!is_token_input(port.name) && !is_picture_input(port.name) &&
        std::ranges::count(links, port.name, &StateLink::input) == 0)
      fail_input(
          "{} takes '{}', which is neither made of tokens nor fed by an output. Pair it with --state OUTPUT={}, "
          "or give --inputs for one pass",
          model, port.name, port.name);
  }
  if (takes("inputs_embeds") && !embedder_beside(side.model))
    fail_input("{} takes 'inputs_embeds', and no embed_tokens or text_embeddings_model lies beside it. Put that there",
               model);
  if (!takes("input_ids") && !takes("inputs_embeds"))
    fail_input("{} on {} declares no input 'input_ids', so it cannot be given tokens", model, side.label);
}

void require_steppable(const ModelOnBackend& side, const std::vector<StateLink>& stated) {
  const DeclaredPorts ports = declared_ports(side);
  if (ports.inputs.empty()) return;
  const std::vector<StateLink> links = pair_state(names_of(ports.outputs), names_of(ports.inputs), stated);
  require_supplied(side, ports.inputs, links);
  const ModelConfig config = read_model_config(side.place());
  for (const Port& port : ports.inputs) {
    if (std::ranges::count(links, port.name, &StateLink::input) > 0) initial_state(with_head_size(port, config), 1);
    if (const auto length = size_of_axis(port, 2, 1); port.name == "input_ids" && length > 1)
      fail_input(
          "{} reads exactly {} tokens, and a step has one. Export it with a dynamic length or for one token, or give "
          "--inputs for one pass",
          side.model.string(), *length);
  }
}

}  // namespace twinrun
