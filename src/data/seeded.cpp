#include "data/seeded.h"

#include "core/arrays.h"
#include "core/fail.h"
#include "core/random.h"
#include "core/text.h"
#include "graph/facts.h"

namespace twinrun {
namespace {

constexpr int64_t default_sequence_length = 16;
constexpr int64_t default_picture_side = 224;
constexpr int64_t rgb_channels = 3;

int64_t default_size(const std::vector<Axis>& axes, size_t axis) {
  const std::string name = lowercase(axes[axis].name);
  if (name.find("batch") != name.npos || (axis == 0 && axes.size() > 1)) return 1;
  // In a recurrent state, [layers, ?, width], the batch comes second.
  if (name.empty() && axis + 1 < axes.size() && axes.size() < 4) return 1;
  if (name.find("seq") != name.npos || axes.size() < 4) return default_sequence_length;
  return axis == 1 && axes.back().size != rgb_channels ? rgb_channels : default_picture_side;
}

// The terms of a name such as "past_length + 1". Any other name is its own only term.
std::vector<std::string> terms_of(const std::string& name) {
  if (name.find('+') == name.npos || name.find_first_of("()*/-") != name.npos) return {name};
  std::vector<std::string> terms = split(name, "+ ");
  std::erase(terms, "");
  return terms.size() > 1 ? terms : std::vector{name};
}

Shape shape_of(const Port& port) {
  if (!port.axes)
    fail_input("input '{}' declares no shape. State one with --shape {}=1x3x224x224, or give --inputs", port.name,
               port.name);
  Shape shape;
  for (const Axis& axis : *port.axes) shape.push_back(axis.size);
  return shape;
}

std::function<double(size_t)> value_maker(const Port& port, const graph::InputLimits& limits, size_t index,
                                          Random& random) {
  const std::string name = lowercase(port.name);
  const auto mentions = [&](std::string_view word) { return name.find(word) != name.npos; };
  const auto below = [&random](int64_t bound) {
    return [&random, bound](size_t) { return static_cast<double>(random.next() % static_cast<uint64_t>(bound)); };
  };
  const DType dtype = port.dtype.value_or(DType::float32);
  if (is_mask_name(name)) return [](size_t) { return 1.0; };
  if (mentions("position") && !is_float(dtype) && !shape_of(port).empty()) {
    const auto period = static_cast<size_t>(std::min(shape_of(port).back(), limits.index_bound.value_or(INT64_MAX)));
    return [period](size_t at) { return static_cast<double>(at % period); };
  }
  if (limits.index_bound) return below(*limits.index_bound);
  if (limits.positive) return [&random, dtype](size_t) { return (is_float(dtype) ? 0.1 : 1) + random.uniform(); };
  if (dtype == DType::uint8) return below(256);
  if (dtype == DType::int8) return [&random](size_t) { return std::floor(random.uniform() * 256) - 128; };
  if (!is_float(dtype))
    return element_count(shape_of(port)) == 1 ? [](size_t) { return 1.0; } : std::function<double(size_t)>(below(2));
  // Samples alternate between normal values and values in [0, 1): both are common, and they expose different faults.
  if (index % 2 == 1) return [&random](size_t) { return random.uniform(); };
  return [&random](size_t) { return random.normal(); };
}

}  // namespace

std::vector<Port> with_default_sizes(std::vector<Port> ports) {
  std::map<std::string, int64_t> by_name;
  const auto size_of = [&](const std::string& name, int64_t usual) {
    return name.empty() ? usual : parse_integer(name).value_or(by_name.try_emplace(name, usual).first->second);
  };
  for (Port& port : ports) {
    for (size_t i = 0; port.axes && i < port.axes->size(); ++i) {
      Axis& axis = (*port.axes)[i];
      if (axis.size < 0 && axis.range) axis.size = size_of(axis.name, axis.range->opt);
    }
  }
  // An axis named as a sum, such as "past_length + length", comes last, when its terms have their sizes.
  for (const bool takes_sums : {false, true}) {
    for (Port& port : ports) {
      for (size_t i = 0; port.axes && i < port.axes->size(); ++i) {
        Axis& axis = (*port.axes)[i];
        const std::vector<std::string> terms = terms_of(axis.name);
        if (axis.size >= 0 || (terms.size() > 1) != takes_sums) continue;
        const int64_t usual = default_size(*port.axes, i);
        axis.size = 0;
        for (const std::string& term : terms) axis.size += size_of(term, usual);
      }
    }
  }
  return ports;
}

Tensors seeded_sample(const std::vector<Port>& ports, const std::optional<graph::Model>& model, uint64_t seed,
                      size_t index) {
  Random random(Random(Random(seed).next() + index).next());
  Tensors tensors;
  for (const Port& port : ports) {
    const auto make =
        value_maker(port, model ? graph::input_limits(*model, port.name) : graph::InputLimits{}, index, random);
    std::vector<double> values(element_count(shape_of(port)));
    for (size_t i = 0; i < values.size(); ++i) values[i] = make(i);
    tensors.push_back({port.name, from_doubles(port.dtype.value_or(DType::float32), shape_of(port), values)});
  }
  return tensors;
}

bool is_mask_name(const std::string& name) { return lowercase(name).find("mask") != std::string::npos; }

bool is_padding_mask(const NamedTensor& input) {
  const Shape& shape = input.tensor.shape();
  return is_mask_name(input.name) && shape.size() == 2 && shape[0] > 0 && shape[1] > 1;
}

Tensor filled(const Port& port, double value) {
  const Shape shape = shape_of(port);
  return from_doubles(port.dtype.value_or(DType::float32), shape, std::vector<double>(element_count(shape), value));
}

}  // namespace twinrun
