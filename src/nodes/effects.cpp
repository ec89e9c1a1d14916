#include "nodes/effects.h"

#include <cmath>

#include "core/arrays.h"
#include "execution/partial_run.h"
#include "metrics/statistics.h"
#include "verdict/padding.h"

namespace twinrun {

std::vector<double> output_errors(const Trace& reference, const Tensors& outputs) {
  std::vector<double> errors;
  Tensors inputs;
  for (const Port& port : reference.model().inputs()) inputs.push_back({port.name, reference.at(port.name)});
  const Padding padding(inputs, false);
  for (const auto& [name, whole] : outputs) {
    const Tensor expected = padding.removed_from(reference.at(name));
    const Tensor value = padding.removed_from(whole);
    const bool is_comparable = expected.shape() == value.shape();
    const Statistics found = is_comparable ? statistics(expected, value) : Statistics{.nonfinite_unequal = 1};
    errors.push_back(found.nonfinite_unequal > 0 ? INFINITY : found.relative_l2());
  }
  return errors;
}

std::optional<Tensors> outputs_with(const Trace& trace, const std::string& tensor, const Tensor& value,
                                    const std::vector<std::string>& outputs) {
  try {
    const Tensors changed =
        run_from(trace.side(), {{tensor, astype(value, trace.at(tensor).dtype())}}, trace.values(), outputs);
    Tensors in_order;
    for (const std::string& name : outputs) in_order.push_back({name, at(changed, name)});
    return in_order;
  } catch (const Error&) {
    return std::nullopt;
  }
}

std::vector<double> effects_of(const Trace& trace, const std::string& tensor, const Tensor& value,
                               const std::vector<std::string>& outputs) {
  const auto changed = outputs_with(trace, tensor, value, outputs);
  return changed ? output_errors(trace, *changed) : std::vector<double>(outputs.size(), INFINITY);
}

Tensors superposed(const Trace& trace, const std::vector<Tensors>& changed) {
  Tensors together;
  for (size_t output = 0; !changed.empty() && output < changed.front().size(); ++output) {
    const std::string& name = changed.front()[output].name;
    const std::vector<double> right = to_doubles(trace.at(name));
    std::vector<double> sum = right;
    for (const Tensors& each : changed) {
      const std::vector<double> values = to_doubles(each[output].tensor);
      for (size_t i = 0; values.size() == sum.size() && i < sum.size(); ++i)
        sum[i] += std::isfinite(right[i]) ? values[i] - right[i] : 0;
    }
    together.push_back({name, from_doubles(DType::float64, trace.at(name).shape(), sum)});
  }
  return together;
}

}  // namespace twinrun
