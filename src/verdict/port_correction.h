// What undoes a proved cause at one input or output of the test model, as a value that can be put into a graph.
#pragma once

#include <string>
#include <variant>
#include <vector>

#include "twinrun/tensor.h"

namespace twinrun {

// The test side has x * scale + offset where x is right. There is one pair, or one for each place along `axis`.
struct WrongScale {
  std::vector<double> scale;
  std::vector<double> offset;
  size_t axis = 0;
};

struct WrongActivation {
  std::string op;  // ONNX's name for it.
  size_t axis = 0;
  bool is_extra = false;          // If not, the test side lacks it.
  std::vector<int64_t> channels;  // Empty if it concerns the whole tensor.
  size_t channel_axis = 0;
};

// The test side has the right elements in another order.
struct WrongLayout {
  enum class Way { transposed, transposed_then_reshaped, reshaped_then_transposed_back };

  Way way = Way::transposed;
  std::vector<size_t> axes;
};

// The test side has the three colours in reverse order.
struct WrongColours {
  size_t axis = 0;
};

// The test side has this port's values at another one.
struct WrongPort {
  std::string other;
};

struct PortCorrection {
  std::string port;  // An output by the reference's name, or an input by the sample's.
  Shape shape;       // Of the right value, on the sample that proved the cause.
  std::variant<WrongScale, WrongActivation, WrongLayout, WrongColours, WrongPort> mistake;
};

}  // namespace twinrun
