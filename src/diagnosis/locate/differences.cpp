#include "diagnosis/locate/differences.h"

#include <algorithm>
#include <set>

#include <fmt/format.h>

#include "core/arrays.h"
#include "core/text.h"
#include "diagnosis/locate/linear_map.h"
#include "graph/classical.h"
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

double closeness(const Tensor& reference, const Tensor& test) {
  const bool is_stored_alike = reference.dtype() == test.dtype() && item_size(test.dtype()) >= 4;
  return is_stored_alike ? policy::same_weight_error : policy::same_converted_weight_error;
}

// The indices on the first axis at which two weights differ. With `any_scale`, only the rows' directions count.
std::vector<size_t> differing_rows(const Tensor& reference, const Tensor& test, bool any_scale) {
  const double close = closeness(reference, test);
  std::vector<size_t> rows;
  for (size_t row = 0; std::cmp_less(row, reference.shape()[0]); ++row) {
    const Statistics found = statistics(rows_of(reference, row, 1), rows_of(test, row, 1));
    if (found.nonfinite_unequal > 0 ||
        (any_scale ? 1 - std::abs(found.cosine()) > close * close : found.relative_l2() > close))
      rows.push_back(row);
  }
  return rows;
}

// Whether the test's weight is the reference's, with its kernel flipped or its last two axes swapped.
std::optional<std::string> rearrangement(const Tensor& reference, const Tensor& test, bool any_scale) {
  const size_t rank = test.shape().size();
  for (size_t axis = 2; axis < rank; ++axis) {
    if (differing_rows(flipped(reference, axis), test, any_scale).empty()) return "has its kernel flipped";
  }
  if (rank < 2 || test.shape()[rank - 1] != test.shape()[rank - 2]) return std::nullopt;
  std::vector<size_t> axes(rank);
  for (size_t i = 0; i < rank; ++i) axes[i] = i < rank - 2 ? i : 2 * rank - 3 - i;
  if (differing_rows(transpose(reference, axes), test, any_scale).empty()) return "has its last two axes swapped";
  return std::nullopt;
}

// What is wrong with a weight, as a predicate. `rows` is what the indices of its first axis are.
std::optional<std::string> weight_difference(const Tensor& reference, const Tensor& test, bool any_scale,
                                             std::string_view rows_are) {
  if (reference.shape() != test.shape())
    return fmt::format("is {}, and the reference's is {}", shape_text(test.shape()), shape_text(reference.shape()));
  const size_t rank = test.shape().size();
  if (rank == 0 || (any_scale && rank == 1)) return std::nullopt;
  const std::vector<size_t> rows = differing_rows(reference, test, any_scale);
  if (rows.empty()) return std::nullopt;
  if (auto text = rearrangement(reference, test, any_scale)) return text;
  const std::string where = rows.size() == 1
                                ? fmt::format("number {} of the {} {}", rows.front(), test.shape()[0], rows_are)
                                : fmt::format("{} of the {} {}", rows.size(), test.shape()[0], rows_are);
  if (any_scale || axis_view(test.shape(), 0).inner == 1 || !differing_rows(reference, test, true).empty())
    return fmt::format("differs by up to {:.3g}, in {}", statistics(reference, test).max_abs_error, where);
  std::vector<double> factors;
  for (const size_t row : rows) {
    const Statistics found = statistics(rows_of(reference, row, 1), rows_of(test, row, 1));
    factors.push_back(std::copysign(std::sqrt(found.test_squares / found.reference_squares), found.cosine()));
  }
  const auto [low, high] = std::ranges::minmax(factors);
  const std::string from = fmt::format("{:.5g}", low);
  const std::string to = fmt::format("{:.5g}", high);
  return fmt::format("is scaled by {}, in {}", from == to ? from : from + " to " + to, where);
}

// An optimiser may merge two constants that it takes for equal, or change one for the sake of one of its readers.
std::string sharing_of(const graph::Model& model, size_t node, const std::string& constant) {
  std::vector<std::string> others;
  for (const size_t reader : model.consumers(constant)) {
    if (reader != node) others.push_back(model.nodes()[reader].name);
  }
  return others.empty() ? "" : fmt::format(" (it shares '{}' with {})", constant, quoted_list(others));
}

void add_attribute_differences(std::vector<std::string>& found, std::map<std::string, std::string> reference,
                               std::map<std::string, std::string> test) {
  std::set<std::string> names;
  for (const auto* attributes : {&reference, &test}) {
    for (const auto& [name, value] : *attributes) names.insert(name);
  }
  const auto shown = [](const std::string& value) { return value.empty() ? "the default" : value; };
  for (const std::string& name : names) {
    if (reference[name] == test[name]) continue;
    if (std::max(reference[name].size(), test[name].size()) <= graph::longest_attribute_text) {
      found.push_back(
          fmt::format("{} is {}, and the reference has {}", name, shown(test[name]), shown(reference[name])));
      continue;
    }
    const std::vector<std::string> ours = split(test[name], "[,]");
    const std::vector<std::string> theirs = split(reference[name], "[,]");
    const auto [our, their] = std::ranges::mismatch(ours, theirs);
    found.push_back(ours.size() != theirs.size() || our == ours.end()
                        ? fmt::format("{} has another length than the reference's", name)
                        : fmt::format("{} differs first at index {}: it is {}, and the reference has {}", name,
                                      our - ours.begin() - 1, *our, *their));
  }
}

std::vector<std::string> map_differences(const LinearMap& reference, const LinearMap& test, const GraphLayer& within) {
  const graph::Model& model = within.side.onnx();
  const size_t layer = test.nodes.front();
  const graph::Node& node = within.node(layer);
  double bias_error = 0;
  double bias_size = 0;
  for (size_t i = 0; i < test.bias.size(); ++i) {
    bias_error = std::max(bias_error, std::abs(test.bias[i] - reference.bias[i]));
    bias_size = std::max({bias_size, std::abs(test.bias[i]), std::abs(reference.bias[i])});
  }
  const bool is_bias_wrong = bias_error > closeness(reference.weight, test.weight) * bias_size;
  const auto weight = weight_difference(reference.weight, test.weight, false, "output channels");
  if (!weight && !is_bias_wrong) return {};
  const std::string of_weight =
      weight ? fmt::format("weight '{}' {}{}", node.inputs[1], *weight, sharing_of(model, layer, node.inputs[1]))
             : "its weight is right";
  std::string of_bias =
      is_bias_wrong ? fmt::format("its bias is off by up to {:.3g}", bias_error) : "its bias is right";
  if (is_bias_wrong && node.attributes.contains("beta") && node.attributes.at("beta") != "1")
    of_bias += fmt::format(", after beta={} has scaled it", node.attributes.at("beta"));
  if (is_bias_wrong && node.inputs.size() > 2 && !node.inputs[2].empty())
    of_bias += sharing_of(model, layer, node.inputs[2]);
  if (bias_size == 0) return {of_weight};
  return weight ? std::vector{of_weight, of_bias} : std::vector{of_bias, of_weight};
}

// With `folded`, the test model's weights hold a scale for each row that the reference applies later.
void add_constant_differences(std::vector<std::string>& found, const GraphLayer& reference, size_t partner,
                              const GraphLayer& test, size_t node, bool folded) {
  const std::vector<std::string>& ours = test.node(node).inputs;
  const std::vector<std::string>& theirs = reference.node(partner).inputs;
  for (size_t i = 0; i < std::min(ours.size(), theirs.size()); ++i) {
    const auto expected = constant_value(reference.side, theirs[i]);
    const auto got = constant_value(test.side, ours[i]);
    // Integers that stand for floats mean nothing without their scales.
    if (!expected || !got || is_float(expected->dtype()) != is_float(got->dtype())) continue;
    const auto expected_text = graph::small_tensor_text(*expected);
    const auto got_text = graph::small_tensor_text(*got);
    const std::string sharing = sharing_of(test.side.onnx(), node, ours[i]);
    if (expected_text && got_text && !folded) {
      if (to_doubles(*expected) != to_doubles(astype(*got, expected->dtype())) && expected_text != got_text)
        found.push_back(
            fmt::format("input {} is {}, and the reference has {}{}", i, *got_text, *expected_text, sharing));
    } else if (const auto text = weight_difference(*expected, *got, folded, "indices of its first axis")) {
      found.push_back(fmt::format("weight '{}' {}{}", ours[i], *text, sharing));
    }
  }
}

}  // namespace

std::optional<size_t> partner_in(const GraphLayer& within, const graph::Node& node) {
  const auto is_product = [](const graph::Node& each) { return each.op == "Gemm" || each.op == "MatMul"; };
  const auto found = std::find_if(within.nodes.rbegin(), within.nodes.rend(), [&](size_t index) {
    return within.node(index).op == node.op || (is_product(within.node(index)) && is_product(node));
  });
  return found == within.nodes.rend() ? std::nullopt : std::optional(*found);
}

std::vector<std::string> node_differences(const GraphLayer& reference, const GraphLayer& test, size_t node) {
  const auto partner = partner_in(reference, test.node(node));
  if (!partner || graph::is_label_mapper(test.node(node))) return {};
  auto expected_attributes = graph::effective_attributes(reference.side.onnx(), *partner);
  auto attributes = graph::effective_attributes(test.side.onnx(), node);
  const auto expected = linear_map(reference.side, *partner, reference.nodes);
  const auto got = linear_map(test.side, node, test.nodes);
  std::vector<std::string> found;
  if (expected && got && expected->bias.size() == got->bias.size()) {
    found = map_differences(*expected, *got, test);
    // These attributes are part of the map. They are the fault only if the stored weights are the same.
    const auto stored = [](const GraphLayer& within, size_t layer) {
      return constant_value(within.side, within.node(layer).inputs[1]);
    };
    const bool is_stored_alike =
        identical(stored(reference, *partner).value_or(Tensor()), stored(test, node).value_or(Tensor()));
    const bool is_weight_right = !weight_difference(expected->weight, got->weight, false, "");
    for (const std::string name : {"alpha", "beta", "transA", "transB"}) {
      const bool is_in_both = attributes.contains(name) && expected_attributes.contains(name);
      const bool may_be_fault =
          name == "transA" || (name == "beta" ? !found.empty() : is_stored_alike && !is_weight_right);
      if (!is_in_both || !may_be_fault) attributes[name] = expected_attributes[name] = "";
      if (name != "beta" && attributes[name] != expected_attributes[name]) found.clear();
    }
  } else if (reference.node(*partner).op == test.node(node).op) {
    const bool folded = *partner != reference.nodes.back() && graph::is_matmul_or_conv(test.node(node));
    add_constant_differences(found, reference, *partner, test, node, folded);
  } else {
    return {};
  }
  std::vector<std::string> of_attributes;
  add_attribute_differences(of_attributes, expected_attributes, attributes);
  found.insert(found.begin(), of_attributes.begin(), of_attributes.end());
  return found;
}

}  // namespace twinrun
