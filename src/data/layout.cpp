#include "data/layout.h"

#include <algorithm>
#include <numeric>
#include <regex>

#include "core/arrays.h"
#include "data/binding.h"

namespace twinrun {
namespace {

// Each way may cost a run of the model.
constexpr size_t most_ways_to_feed = 24;
constexpr size_t most_reordered_inputs = 5;
// std::regex recurses on each digit, so a longer name is not given to it.
constexpr size_t longest_numbered_name = 64;

template <typename T>
std::vector<T> with_channels_moved(std::vector<T> axes, ChannelMove move) {
  if (move == ChannelMove::to_last) std::rotate(axes.begin() + 1, axes.begin() + 2, axes.end());
  if (move == ChannelMove::to_first) std::rotate(axes.begin() + 1, axes.end() - 1, axes.end());
  return axes;
}

// The order in which a change leaves the axes that have more than one place.
std::vector<size_t> order_of_values(Shape shape, const LayoutChange& change) {
  if (change.batch > 0) shape.insert(shape.begin(), 1);
  std::vector<size_t> axes(shape.size());
  std::iota(axes.begin(), axes.end(), change.batch > 0 ? 0 : 1);
  axes = with_channels_moved(axes, change.move);
  std::erase_if(axes, [&](size_t axis) { return shape[change.batch > 0 ? axis : axis - 1] == 1; });
  return axes;
}

// With no declared shape, ncnn's two usual differences are all that can be tried.
std::vector<LayoutChange> changes_for(const Tensor& tensor, const Port& port) {
  if (port.axes) return changes_that_fit(tensor.shape(), port);
  std::vector<LayoutChange> changes = {{}};
  if (tensor.shape().size() <= 4) changes.push_back({.batch = 1});
  if (tensor.shape().size() == 4) changes.push_back({.move = ChannelMove::to_first});
  return changes;
}

std::vector<PortSources> ways_in_order(const Tensors& inputs, const std::vector<Port>& ports,
                                       const std::vector<size_t>& order) {
  std::vector<PortSources> ways = {{}};
  for (size_t i = 0; i < ports.size(); ++i) {
    std::vector<PortSources> longer;
    for (const LayoutChange& change : changes_for(inputs[order[i]].tensor, ports[i])) {
      for (size_t way = 0; way < ways.size() && longer.size() < most_ways_to_feed; ++way)
        longer.emplace_back(ways[way]).push_back({order[i], change});
    }
    ways = longer;
  }
  return ways;
}

}  // namespace

std::optional<Shape> LayoutChange::shape_after(Shape shape) const {
  if (batch > 0) shape.insert(shape.begin(), 1);
  if (move != ChannelMove::none && shape.size() < 3) return std::nullopt;
  shape = with_channels_moved(shape, move);
  if (batch < 0 && (shape.empty() || shape.front() != 1)) return std::nullopt;
  if (batch < 0) shape.erase(shape.begin());
  for (int count = trailing; count < 0; ++count) {
    if (shape.empty() || shape.back() != 1) return std::nullopt;
    shape.pop_back();
  }
  shape.insert(shape.end(), static_cast<size_t>(std::max(trailing, 0)), 1);
  return shape;
}

Tensor LayoutChange::applied_to(const Tensor& tensor) const {
  const auto shape = shape_after(tensor.shape());
  if (!shape || move == ChannelMove::none) return shape ? tensor.reshape(*shape) : tensor;
  Shape batched = tensor.shape();
  if (batch > 0) batched.insert(batched.begin(), 1);
  std::vector<size_t> axes(batched.size());
  std::iota(axes.begin(), axes.end(), 0);
  return transpose(tensor.reshape(batched), with_channels_moved(axes, move)).reshape(*shape);
}

std::vector<LayoutChange> changes_that_fit(const Shape& shape, const Port& port) {
  std::vector<LayoutChange> changes;
  std::vector<std::vector<size_t>> orders;
  for (const int trailing : {0, 1, 2, -1, -2}) {
    for (const int batch : {0, 1, -1}) {
      for (const ChannelMove move : {ChannelMove::none, ChannelMove::to_last, ChannelMove::to_first}) {
        const LayoutChange change{batch, move, trailing};
        const auto after = change.shape_after(shape);
        // Axes of size 1 that come and go would turn a move of the channels into any transposition.
        const bool is_mixed =
            move != ChannelMove::none && (trailing != 0 || (!changes.empty() && changes.front().batch != batch));
        if (is_mixed || !after || !shape_fits(*after, port)) continue;
        if (const auto order = order_of_values(shape, change); std::ranges::count(orders, order) == 0) {
          orders.push_back(order);
          changes.push_back(change);
        }
      }
    }
  }
  return changes;
}

Tensors gathered(const Tensors& tensors, const PortSources& sources) {
  Tensors result;
  for (const PortSource& source : sources)
    result.push_back({tensors.at(source.index).name, source.change.applied_to(tensors[source.index].tensor)});
  return result;
}

bool are_numbered(const std::vector<std::string>& names) {
  // The LiteRT worker sorts ports by the same names.
  static const std::regex numbered(
      R"((serving_default_)?((args|inputs?|in|outputs?|out)_?\d+|Identity(_\d+)?)(_output)?(:0)?)");
  return std::ranges::all_of(names, [](const std::string& name) {
    return name.size() <= longest_numbered_name && std::regex_match(name, numbered);
  });
}

std::vector<PortSources> ways_to_feed(const Tensors& inputs, const std::vector<Port>& ports, bool any_order) {
  std::vector<size_t> spare;
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (std::ranges::count(ports, inputs[i].name, &Port::name) == 0) spare.push_back(i);
  }
  const bool all_named = inputs.size() - spare.size() == ports.size();
  if (!all_named && inputs.size() != ports.size()) return {};
  any_order = any_order && !all_named && spare.size() <= most_reordered_inputs && !are_numbered(names_of(ports));
  std::vector<PortSources> ways;
  do {
    std::vector<size_t> order;
    for (size_t used = 0; const Port& port : ports) {
      const auto named = std::ranges::find(inputs, port.name, &NamedTensor::name);
      order.push_back(named != inputs.end() ? static_cast<size_t>(named - inputs.begin()) : spare.at(used++));
    }
    std::ranges::move(ways_in_order(inputs, ports, order), std::back_inserter(ways));
  } while (any_order && ways.size() < most_ways_to_feed && std::ranges::next_permutation(spare).found);
  return ways;
}

std::vector<Port> with_channels_first(std::vector<Port> ports) {
  for (Port& port : ports) {
    if (port.axes && port.axes->size() >= 3) port.axes = with_channels_moved(*port.axes, ChannelMove::to_first);
  }
  return ports;
}

}  // namespace twinrun
