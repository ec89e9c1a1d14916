// Selects outputs, and decodes class scores.
#include "evaluation/decode/decode.h"

#include <algorithm>

#include "core/arrays.h"
#include "core/fail.h"
#include "core/text.h"
#include "metrics/classes.h"

namespace twinrun {

std::string outputs_text(const Tensors& outputs) {
  std::vector<std::string> parts;
  for (const auto& [name, tensor] : outputs) parts.push_back(fmt::format("'{}' {}", name, type_text(tensor)));
  return join(parts, ", ");
}

const Tensor& pick_output(const Tensors& outputs, const std::string& name, std::string_view key) {
  if (const Tensor* found = find(outputs, name)) return *found;
  // Back ends name a model's only output differently, so any name selects it.
  const auto place = name.empty() || (outputs.size() == 1 && key == "output") ? 0 : parse_integer(name);
  if (!place || *place < 0 || *place >= std::ssize(outputs))
    fail_input("`decode` has {}: {}, and the outputs are {}. Give a name, or a place counted from 0", key, name,
               outputs_text(outputs));
  return outputs[static_cast<size_t>(*place)].tensor;
}

const Tensor& main_output(const Tensors& outputs, const Recipe& recipe, SampleWarnings& warnings) {
  const std::string name = recipe.decode_function.empty() ? recipe.decoding.output : "";
  if (name.empty() && outputs.size() > 1)
    warnings.insert(fmt::format("the first of its outputs is scored, '{}'; `decode: {{output: NAME}}` picks another",
                                outputs.front().name));
  return pick_output(outputs, name, "output");
}

Tensor as_matrix(const Tensor& tensor, std::string_view wanted) {
  const Shape& shape = tensor.shape();
  if (shape.empty() || std::count_if(shape.begin(), shape.end() - 1, [](int64_t size) { return size != 1; }) > 1)
    fail_input("an output is {}, and {}", type_text(tensor), wanted);
  return astype(tensor, DType::float32)
      .reshape({static_cast<int64_t>(element_count({shape.begin(), shape.end() - 1})), shape.back()});
}

Tensor decode_classes(const std::vector<Tensors>& runs, const Recipe& recipe, const Prepared& sample,
                      SampleWarnings& warnings) {
  const size_t views = sample.view_count();
  std::vector<double> sums;
  size_t scored_rows = 0;
  for (const Tensors& outputs : runs) {
    const Tensor& output = main_output(outputs, recipe, warnings);
    if (!is_float(output.dtype()) && output.size() == 1 && views == 1) return astype(output, DType::int64).reshape({1});
    Shape shape = output.shape();
    while (shape.size() > 1 && shape.back() == 1) shape.pop_back();
    const auto classes = static_cast<size_t>(shape.empty() ? 1 : shape.back());
    scored_rows += output.size() / std::max<size_t>(classes, 1);
    if (classes < 2 || (!sums.empty() && classes != sums.size()) || scored_rows > views || scored_rows == 0) {
      fail_input(
          "the output for a sample is {}, and a score for each of two or more classes was expected. Set the `task`, "
          "pick another output, or decode it with a function",
          type_text(output));
    }
    sums.resize(classes);
    Tensor scores = copy(astype(output, DType::float32));
    for (size_t first = 0; first < scores.size(); first += classes) {
      const std::span<float> row = scores.mutable_values<float>().subspan(first, classes);
      if (recipe.average_probabilities && are_probabilities(row)) {
        warnings.insert("the model ends in a softmax, and `average: prob` would apply a second one, which is left out");
      } else if (recipe.average_probabilities) {
        softmax(row);
      } else if (views > 1 && are_probabilities(row)) {
        warnings.insert("the model ends in a softmax, so `average: score` averages probabilities");
      }
      for (size_t i = 0; i < classes; ++i) sums[i] += row[i];
    }
  }
  for (double& sum : sums) sum /= static_cast<double>(scored_rows);
  return from_doubles(DType::float32, {std::ssize(sums)}, sums);
}

}  // namespace twinrun
