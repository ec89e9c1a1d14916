#include "diagnosis/locate/reasons.h"

#include <algorithm>
#include <set>

#include "core/arrays.h"
#include "diagnosis/locate/linear_map.h"
#include "graph/dequantize.h"
#include "verdict/picks.h"

namespace twinrun {
namespace {

// Whether a scatter writes twice to one place.
bool repeats_an_index(const graph::Node& node, const Tensor& indices) {
  const int64_t rank = std::ssize(indices.shape());
  if (rank == 0 || indices.size() == 0) return false;
  const int64_t axis = node.op == "ScatterND" ? rank - 1 : (graph::integer_attribute(node, "axis", 0) + rank) % rank;
  const AxisView view = axis_view(indices.shape(), static_cast<size_t>(axis));
  const std::vector<double> all = to_doubles(indices);
  std::set<std::vector<double>> places;
  for (size_t i = 0; i < all.size(); i += node.op == "ScatterND" ? view.length : 1) {
    const size_t line = i / (view.length * view.inner) * view.inner + i % view.inner;
    const auto place = node.op == "ScatterND" ? std::vector(&all[i], &all[i] + view.length)
                                              : std::vector{static_cast<double>(line), all[i]};
    if (!places.insert(place).second) return true;
  }
  return false;
}

// The places of the ones in a Hardmax's result.
Tensor places_of_ones(const Tensor& marks, const AxisView& view) {
  std::vector<double> places(view.outer * view.inner, -1);
  for (size_t i = 0; i < marks.size(); ++i) {
    double& place = places[i / (view.length * view.inner) * view.inner + i % view.inner];
    if (item(marks, i) != 0)
      place = place == -1 && item(marks, i) == 1 ? static_cast<double>(i / view.inner % view.length) : -2;
  }
  return from_doubles(DType::int64, {std::ssize(places)}, places);
}

}  // namespace

std::string export_reason(const ModelOnBackend& exported, const graph::NodeSet& nodes, const Tensors& values,
                          const std::string& call) {
  const auto has = [&](const char* words) { return call.find(words) != call.npos; };
  for (const size_t index : nodes) {
    const graph::Node& node = exported.onnx().nodes()[index];
    const auto stated = [&](const char* name) {
      return node.attributes.contains(name) ? node.attributes.at(name) : "";
    };
    if (node.op.starts_with("Scatter") && (stated("reduction").empty() || stated("reduction") == "none") &&
        (has("_add") || has("_reduce") || has("accumulate=True"))) {
      const Tensor* computed = find(values, node.inputs.at(1));
      const auto indices = computed != nullptr ? std::optional(*computed) : computed_constant(exported, node.inputs[1]);
      if (indices && repeats_an_index(node, *indices))
        return "The scatter has no reduction, so repeated indices overwrite each other. Below opset 16 a scatter "
               "cannot "
               "add: export with 16 or later, and with scatter_add in place of index_add.";
    }
    if (node.op == "Resize" && has("antialias=True") && stated("antialias") != "1")
      return "The Resize does not antialias, which it cannot below opset 18.";
    if (node.op == "AveragePool" && has("divisor_override="))
      return "An AveragePool always divides by the size of its window, so divisor_override was lost.";
  }
  return "";
}

bool picks_another_of_equals(const graph::Model& model, size_t node, const Tensors& values, const Replay& replay) {
  const graph::Node& picker = model.nodes()[node];
  const bool is_hardmax = picker.op == "Hardmax";
  if (!is_hardmax && picker.op != "ArgMax" && picker.op != "ArgMin" && picker.op != "TopK") return false;
  const Tensor* scores = find(values, picker.inputs.at(0));
  const Tensor* expected = find(replay.expected, picker.outputs.back());
  const Tensor* got = find(replay.got, picker.outputs.back());
  if (scores == nullptr || expected == nullptr || got == nullptr || scores->shape().empty() ||
      expected->shape() != got->shape() || identical(*expected, *got))
    return false;
  const int64_t rank = std::ssize(scores->shape());
  const auto axis = static_cast<size_t>(
      (graph::integer_attribute(picker, "axis", picker.op.starts_with("Arg") ? 0 : -1) + rank) % rank);
  const AxisView view = axis_view(scores->shape(), axis);
  const auto picks = [&](const Tensor& result) { return is_hardmax ? places_of_ones(result, view) : result; };
  return picked_axis(*scores, picks(*expected)).has_value() &&
         picks_equal_values(*scores, std::vector<double>(scores->size()), axis, picks(*expected), picks(*got));
}

}  // namespace twinrun
