#include "diagnosis/locate/wiring.h"

#include <algorithm>

#include <fmt/format.h>

#include "core/arrays.h"
#include "core/text.h"
#include "graph/describe.h"
#include "graph/operators.h"

namespace twinrun {

bool Wiring::agrees(const std::string& tensor, const std::string& reference_tensor) const {
  const auto found = alignment.counterparts.find(tensor);
  return found != alignment.counterparts.end() && std::ranges::count(found->second.equals, reference_tensor) > 0;
}

std::vector<std::string> Wiring::differences(const graph::Node& node, const graph::Node& partner) const {
  if (node.op != partner.op || node.inputs.size() != partner.inputs.size()) return {};
  std::vector<std::string> found;
  std::vector<std::string> read;  // In the reference's names.
  for (size_t i = 0; i < node.inputs.size(); ++i) {
    const auto is_read = [&](const std::string& theirs) { return agrees(node.inputs[i], theirs); };
    const auto other = std::ranges::find_if(partner.inputs, is_read);
    read.push_back(is_read(partner.inputs[i]) || other == partner.inputs.end() ? partner.inputs[i] : *other);
    const Tensor* computed = find(reference_values, partner.inputs[i]);
    const auto constant = computed != nullptr ? test.constant(node.inputs[i]) : std::nullopt;
    if (constant && !graph::is_commutative(node) && to_doubles(*constant) != to_doubles(*computed)) {
      found.push_back(fmt::format("input {} is the constant {}, where the reference computes {}", i,
                                  graph::small_tensor_text(*constant).value_or("'" + node.inputs[i] + "'"),
                                  graph::small_tensor_text(*computed).value_or("another value")));
    }
  }
  const auto is_doubled = [&](const std::string& name) {
    return std::ranges::count(read, name) > std::ranges::count(partner.inputs, name);
  };
  if (const auto doubled = std::ranges::find_if(read, is_doubled); doubled != read.end()) {
    found.push_back(
        fmt::format("it reads '{}' twice, where the reference reads {}", *doubled, quoted_list(partner.inputs)));
  } else if (read != partner.inputs && !graph::is_commutative(node)) {
    found.push_back(
        fmt::format("it reads {}, where the reference reads {}", quoted_list(read), quoted_list(partner.inputs)));
  }
  return found;
}

std::vector<size_t> Wiring::stray_inputs(const graph::Node& node, const graph::Node& partner) const {
  std::vector<size_t> stray;
  for (size_t i = 0; i < node.inputs.size(); ++i) {
    const auto is_read = [&](const std::string& theirs) { return agrees(node.inputs[i], theirs); };
    if (alignment.counterparts.contains(node.inputs[i]) && std::ranges::none_of(partner.reads, is_read))
      stray.push_back(i);
  }
  return stray;
}

std::optional<Pair> Wiring::origin_of(std::string tensor, std::string reference_tensor) const {
  while (true) {
    const auto ours = test.producer(tensor);
    const auto theirs = reference.producer(reference_tensor);
    if (!ours || !theirs || find(reference_values, reference_tensor) == nullptr) return std::nullopt;
    const graph::Node& node = test.nodes()[*ours];
    const graph::Node& partner = reference.nodes()[*theirs];
    size_t input = 0;
    const auto is_right = [&] {
      return find(reference_values, partner.inputs[input]) == nullptr ||
             find(alignment.values, node.inputs[input]) == nullptr || agrees(node.inputs[input], partner.inputs[input]);
    };
    const bool is_alike = node.op == partner.op && node.inputs.size() == partner.inputs.size();
    while (is_alike && input < node.inputs.size() && is_right()) ++input;
    if (!is_alike || input == node.inputs.size()) return Pair{reference_tensor, tensor};
    tensor = node.inputs[input];
    reference_tensor = partner.inputs[input];
  }
}

}  // namespace twinrun
