#include "data/binding.h"

#include <algorithm>

#include "core/arrays.h"
#include "core/fail.h"
#include "core/onnx_types.h"
#include "core/text.h"

namespace twinrun {
namespace {

std::string declared_text(const std::vector<Port>& ports) {
  std::vector<std::string> parts;
  parts.reserve(ports.size());
  for (const Port& port : ports) parts.push_back(fmt::format("'{}' {}", port.name, type_text(port)));
  return parts.empty() ? "no inputs" : join(parts, ", ");
}

std::string given_text(const Tensors& tensors) {
  std::vector<std::string> parts;
  for (const auto& [name, tensor] : tensors)
    parts.push_back((name.empty() ? "an unnamed " : "'" + name + "' ") + type_text(tensor));
  return parts.empty() ? "no tensors" : join(parts, ", ");
}

std::string shape_advice(const Shape& shape, const Port& port) {
  Shape batched = shape;
  batched.insert(batched.begin(), 1);
  if (shape_fits(batched, port)) return "Add the batch axis: array[None]";
  if (shape.size() == 4 && shape_fits({shape[0], shape[3], shape[1], shape[2]}, port)) {
    return "It looks channels-last: array.transpose(0, 3, 1, 2)";
  }
  if (!shape.empty()) {
    Shape one = shape;
    one[0] = 1;
    if (shape_fits(one, port)) return "The model takes one row at a time: save each as a file in a folder";
  }
  return "Save it in that shape";
}

bool has_all(const Tensors& tensors, const std::vector<Port>& ports) {
  return std::ranges::all_of(ports, [&](const Port& port) { return find(tensors, port.name) != nullptr; });
}

bool can_cast(const Tensor& tensor, DType dtype) {
  if (is_float(tensor.dtype()) && is_float(dtype)) return true;
  return to_doubles(astype(tensor, dtype)) == to_doubles(tensor);
}

}  // namespace

bool shape_fits(const Shape& shape, const Port& port) {
  return !port.axes || std::ranges::equal(shape, *port.axes, [](int64_t size, const Axis& axis) {
    return axis.size < 0 || axis.size == size;
  });
}

Tensors bind_sample(const Sample& sample, const std::vector<Port>& ports) {
  const bool unnamed = std::ranges::all_of(sample.tensors, [](const NamedTensor& named) { return named.name.empty(); });
  if (unnamed ? sample.tensors.size() != ports.size() : !has_all(sample.tensors, ports)) {
    fail_input(
        "the model takes {}, and {} holds {}. Save the arrays under the model's names, as in "
        "np.savez(path, **{{name: array}}), or give each with --inputs NAME=PATH",
        declared_text(ports), sample.name, given_text(sample.tensors));
  }
  Tensors bound;
  for (const Port& port : ports) {
    const Tensor& tensor = unnamed ? sample.tensors[bound.size()].tensor : at(sample.tensors, port.name);
    const bool type_fits = port.dtype.value_or(tensor.dtype()) == tensor.dtype();
    if (!type_fits || !shape_fits(tensor.shape(), port)) {
      fail_input("input '{}' takes {}, and {} holds {}. {}", port.name, type_text(port), sample.name, type_text(tensor),
                 type_fits
                     ? shape_advice(tensor.shape(), port)
                     : fmt::format("Convert it: array.astype('{}')", to_string(port.dtype.value_or(tensor.dtype()))));
    }
    bound.push_back({port.name, tensor});
  }
  return bound;
}

void require_tensors(const std::vector<Port>& ports, std::string_view role, const std::string& model) {
  for (const Port& port : ports) {
    if (port.unsupported_type.empty()) continue;
    throw Error({.message = fmt::format("{} '{}' of {} has type {}; the types compared are {}", role, port.name, model,
                                        port.unsupported_type, supported_types),
                 .how = "unsupported_type"});
  }
}

bool need_no_adapting(const Tensors& inputs, const std::vector<Port>& ports) {
  return std::ranges::equal(inputs, ports, [](const NamedTensor& input, const Port& port) {
    return input.name == port.name && input.tensor.dtype() == port.dtype && shape_fits(input.tensor.shape(), port);
  });
}

Tensors adapt(const Tensors& inputs, const std::vector<Port>& ports, const std::string& model) {
  // Inputs are paired by name where possible, and the remaining ones by position.
  Tensors spare;
  std::ranges::copy_if(inputs, std::back_inserter(spare), [&](const NamedTensor& named) {
    return std::ranges::count(ports, named.name, &Port::name) == 0;
  });
  if (!has_all(inputs, ports) && inputs.size() != ports.size()) {
    fail_input("{} takes {}, and the samples hold {}. Both sides need the same inputs", model, declared_text(ports),
               given_text(inputs));
  }
  Tensors adapted;
  auto next = spare.begin();
  for (const Port& port : ports) {
    const Tensor* named = find(inputs, port.name);
    const Tensor& tensor = named != nullptr ? *named : next++->tensor;
    const DType dtype = port.dtype.value_or(tensor.dtype());
    if (!shape_fits(tensor.shape(), port) || (dtype != tensor.dtype() && !can_cast(tensor, dtype))) {
      fail_input("input '{}' of {} takes {}, and {} came. Both sides need the same inputs", port.name, model,
                 type_text(port), type_text(tensor));
    }
    adapted.push_back({port.name, astype(tensor, dtype)});
  }
  return adapted;
}

}  // namespace twinrun
