#include "diagnosis/locate/differences.h"

#include <algorithm>
#include <set>

#include <fmt/format.h>

#include "core/arrays.h"
#include "core/text.h"
#include "graph/describe.h"
#include "graph/operators.h"
#include "metrics/statistics.h"
#include "verdict/policy.h"

namespace twinrun {
namespace {

Tensor flipped(const Tensor& tensor, size_t first_axis) {
  Tensor result = tensor;
  for (size_t axis = first_axis; axis < tensor.shape().size(); ++axis) {
    std::vector<int64_t> backwards;
    for (int64_t i = tensor.shape()[axis]; i-- > 0;) backwards.push_back(i);
    result = take(result, axis, backwards);
  }
  return result;
}

// The indices on the first axis at which two weights differ. Folding a normalisation into a weight scales each row, so
// with `folded` only the rows' directions are compared.
std::vector<size_t> differing_rows(const Tensor& reference, const Tensor& test, bool folded) {
  const double close = reference.dtype() == test.dtype() && item_size(test.dtype()) >= 4
                           ? policy::same_weight_error
                           : policy::same_converted_weight_error;
  std::vector<size_t> rows;
  for (int64_t row = 0; row < reference.shape()[0]; ++row) {
    const Statistics found = statistics(take(reference, 0, {row}), take(test, 0, {row}));
    if (folded ? 1 - std::abs(found.cosine()) > close * close : found.relative_l2() > close)
      rows.push_back(static_cast<size_t>(row));
  }
  return rows;
}

std::optional<std::string> weight_difference(const std::string& name, const Tensor& reference, const Tensor& test,
                                             bool folded) {
  if (reference.shape() != test.shape())
    return fmt::format("weight '{}' is {}, and the reference's is {}", name, shape_text(test.shape()),
                       shape_text(reference.shape()));
  const size_t rank = test.shape().size();
  if (rank == 0 || (folded && rank == 1)) return std::nullopt;
  const std::vector<size_t> rows = differing_rows(reference, test, folded);
  if (rows.empty()) return std::nullopt;
  for (size_t axis = 2; axis < rank; ++axis) {
    if (differing_rows(flipped(reference, axis), test, folded).empty())
      return fmt::format("weight '{}' has its kernel flipped", name);
  }
  if (rank >= 2 && test.shape()[rank - 1] == test.shape()[rank - 2]) {
    std::vector<size_t> axes(rank);
    for (size_t i = 0; i < rank; ++i) axes[i] = i < rank - 2 ? i : 2 * rank - 3 - i;
    if (differing_rows(transpose(reference, axes), test, folded).empty())
      return fmt::format("weight '{}' has its last two axes swapped", name);
  }
  if (rows.size() == 1) return fmt::format("weight '{}' differs at index {} of its first axis", name, rows.front());
  return fmt::format("weight '{}' differs at {} of the {} indices of its first axis", name, rows.size(),
                     test.shape()[0]);
}

void add_attribute_differences(std::vector<std::string>& found, std::map<std::string, std::string> reference,
                               std::map<std::string, std::string> test) {
  std::set<std::string> names;
  for (const auto* attributes : {&reference, &test}) {
    for (const auto& [name, value] : *attributes) names.insert(name);
  }
  const auto shown = [](const std::string& value) { return value.empty() ? "the default" : value; };
  for (const std::string& name : names) {
    if (reference[name] != test[name])
      found.push_back(
          fmt::format("{} is {}, and the reference has {}", name, shown(test[name]), shown(reference[name])));
  }
}

}  // namespace

std::vector<std::string> node_differences(const graph::Model& reference, const graph::NodeSet& step,
                                          const graph::Model& test, size_t node) {
  const graph::Node& test_node = test.nodes()[node];
  const auto same_op = std::find_if(step.rbegin(), step.rend(),
                                    [&](size_t index) { return reference.nodes()[index].op == test_node.op; });
  if (same_op == step.rend()) return {};
  const graph::Node& reference_node = reference.nodes()[*same_op];
  std::vector<std::string> found;
  add_attribute_differences(found, graph::effective_attributes(reference, *same_op),
                            graph::effective_attributes(test, node));
  // If the reference's step goes on after this node, the test model has folded the rest into the weights.
  const bool folded = same_op != step.rbegin() && graph::is_matmul_or_conv(test_node);
  for (size_t i = 0; i < std::min(test_node.inputs.size(), reference_node.inputs.size()); ++i) {
    const auto expected = reference.constant(reference_node.inputs[i]);
    const auto got = test.constant(test_node.inputs[i]);
    if (!expected || !got) continue;
    const auto expected_text = graph::small_constant_text(reference, reference_node.inputs[i]);
    const auto got_text = graph::small_constant_text(test, test_node.inputs[i]);
    if (expected_text && got_text && !folded) {
      if (expected_text != got_text)
        found.push_back(fmt::format("input {} is {}, and the reference has {}", i, *got_text, *expected_text));
    } else if (const auto text = weight_difference(test_node.inputs[i], *expected, *got, folded)) {
      found.push_back(*text);
    }
  }
  return found;
}

}  // namespace twinrun
