#include "sequence/state.h"

#include <algorithm>
#include <regex>

#include "core/arrays.h"
#include "core/fail.h"
#include "execution/held_files.h"
#include "formats/openvino_ir.h"
#include "model/folder.h"
#include "sequence/model_config.h"
#include "sequence/token_batch.h"

namespace twinrun {
namespace {

// What is left of a port's name without the words that say on which side of a step it lies.
std::optional<std::string> cache_slot(const std::string& name, bool is_output) {
  static const std::regex output("present(?:_key_values)?(.*)");
  static const std::regex input("past(?:_key_values)?(.*)");
  std::smatch match;
  return std::regex_match(name, match, is_output ? output : input) ? std::optional(match.str(1)) : std::nullopt;
}

}  // namespace

DeclaredPorts declared_ports(const ModelOnBackend& side) {
  if (side.graph) return {side.graph->inputs(), side.graph->outputs()};
  if (side.held) return {side.held->inputs(), {{.name = side.held->output()}}};
  if (!has_format(side.model, FormatKind::openvino_ir) || !is_own_format(side.model, side.backend->capabilities()))
    return {};
  const IrSummary summary = read_ir_summary(side.model);
  return {summary.inputs, summary.outputs};
}

bool is_cache_output(const std::string& name) { return cache_slot(name, true).has_value(); }

std::string usual_input_of(const std::string& output) {
  return "past_key_values" + cache_slot(output, true).value_or(output);
}

std::vector<StateLink> pair_state(const std::vector<std::string>& outputs, const std::vector<std::string>& inputs,
                                  const std::vector<StateLink>& stated) {
  std::vector<StateLink> links;
  for (const StateLink& link : stated) {
    if (std::ranges::count(outputs, link.output) > 0 && std::ranges::count(inputs, link.input) > 0)
      links.push_back(link);
  }
  std::map<std::string, std::string> by_slot;
  for (const std::string& input : inputs) {
    if (const auto slot = cache_slot(input, false); slot && std::ranges::count(links, input, &StateLink::input) == 0)
      by_slot[*slot] = input;
  }
  for (const std::string& output : outputs) {
    const auto slot = cache_slot(output, true);
    if (slot && by_slot.contains(*slot) && std::ranges::count(links, output, &StateLink::output) == 0)
      links.push_back({output, by_slot.at(*slot)});
  }
  return links;
}

Tensor initial_state(const Port& port, size_t rows) {
  Shape shape;
  size_t dynamic_axes = 0;
  for (const Axis& axis : port.axes.value_or(std::vector<Axis>())) {
    dynamic_axes += axis.size < 0 ? 1 : 0;
    shape.push_back(axis.size);
  }
  if (!port.axes || dynamic_axes > 2) {
    fail_input(
        "the cache '{}' is {}, so its size before the first step is not known. Export it with only the batch and "
        "the length dynamic",
        port.name, type_text(port));
  }
  // The batch comes before the length, and is the first axis if only one is dynamic.
  const auto first = std::ranges::find_if(shape, [](int64_t size) { return size < 0; });
  if (dynamic_axes == 2 || (dynamic_axes == 1 && first == shape.begin())) *first = static_cast<int64_t>(rows);
  for (int64_t& size : shape) size = std::max<int64_t>(size, 0);
  return from_doubles(port.dtype.value_or(DType::float32), shape, std::vector(element_count(shape), 0.0));
}

bool is_cached_decoder(const ModelOnBackend& side, const std::vector<StateLink>& stated) {
  const DeclaredPorts ports = declared_ports(side);
  const auto ids = std::ranges::find(ports.inputs, "input_ids", &Port::name);
  if (ids == ports.inputs.end() || !ids->axes || ids->axes->size() != 2 || ids->axes->back().size >= 0) return false;
  const std::vector<StateLink> links = pair_state(names_of(ports.outputs), names_of(ports.inputs), stated);
  const auto is_supplied = [&](const Port& port) {
    return is_token_input(port.name) || std::ranges::count(links, port.name, &StateLink::input) > 0;
  };
  return std::ranges::all_of(ports.inputs, is_supplied) &&
         (!links.empty() || side.holds_state() || later_decoder_beside(side.model));
}

bool gives_only_embeddings(const ModelOnBackend& side) {
  const std::vector<std::string> names = names_of(declared_ports(side).outputs);
  const auto has = [&](const char* name) { return std::ranges::count(names, name) > 0; };
  return !has("logits") &&
         std::ranges::any_of(std::array{"last_hidden_state", "sentence_embedding", "text_embeds"}, has);
}

bool cannot_generate(const ModelOnBackend& side) {
  if (gives_only_embeddings(side)) return true;
  const ModelConfig config = read_model_config(side.place());
  if (config.generates || side.holds_state() || is_cached_decoder(side, {})) return false;
  if (config.names_its_class) return true;
  const std::vector<Port> outputs = declared_ports(side).outputs;
  const auto may_score_tokens = [](const Port& port) { return !port.axes || port.axes->size() > 2; };
  return !outputs.empty() && std::ranges::none_of(outputs, may_score_tokens);
}

}  // namespace twinrun
