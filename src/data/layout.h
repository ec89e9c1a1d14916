// The changes that converters make to a model's inputs and outputs: other axes, and another order.
#pragma once

#include "twinrun/port.h"
#include "twinrun/tensor.h"

namespace twinrun {

enum class ChannelMove { none, to_last, to_first };

// A change of a tensor's axes that keeps its values.
struct LayoutChange {
  int batch = 0;  // 1 adds a batch axis before the channels move, and -1 drops it afterwards.
  ChannelMove move = ChannelMove::none;
  int trailing = 0;  // How many axes of size 1 are added at the end, or are dropped there if this is negative.

  // Gives nothing if the shape lacks an axis that the change needs.
  std::optional<Shape> shape_after(Shape shape) const;
  // A tensor that lacks such an axis stays as it is.
  Tensor applied_to(const Tensor& tensor) const;
};

// The changes after which a tensor of this shape fits the port, least first. No two give the same order of values.
std::vector<LayoutChange> changes_that_fit(const Shape& shape, const Port& port);

// Which tensor of a list goes to a place, and how it is changed on the way.
struct PortSource {
  size_t index = 0;
  LayoutChange change;
  bool by_values = false;  // Names and shapes left a choice, which the values decided.
};
using PortSources = std::vector<PortSource>;

// How twinrun fits a converted model to its original.
struct Adaptation {
  PortSources inputs;   // For each input of the converted model, from the sample.
  PortSources outputs;  // From the converted model's outputs, in the original's order. Empty if they stay as they are.
};

// The tensors keep their names.
Tensors gathered(const Tensors& tensors, const PortSources& sources);

// Whether the names number their ports, as "args_0" and "args_1" do. Their order is then no accident.
bool are_numbered(const std::vector<std::string>& names);

// The ways to feed the sample to the ports, likeliest first. With `any_order`, inputs that have other names than the
// ports may go to any of them.
std::vector<PortSources> ways_to_feed(const Tensors& inputs, const std::vector<Port>& ports, bool any_order);

// The ports as the original of a channels-last model would have them.
std::vector<Port> with_channels_first(std::vector<Port> ports);

}  // namespace twinrun
