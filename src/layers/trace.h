// The nodes of one run and their results, whatever the model's format.
#pragma once

#include <set>
#include <unordered_map>

#include "core/number_format.h"
#include "execution/runner.h"

namespace twinrun {

// An ONNX node, a PyTorch call, or an operator of a converted model. One that reads nothing is an input.
struct TracedNode {
  std::string name;
  std::string description;
  std::vector<std::string> reads;
  std::vector<std::string> results;
  bool has_weights = false;
  double weight_steps = 0;                // The size of its weights in quantization steps. Zero if they are floats.
  std::vector<size_t> overflowed_biases;  // The places along the result's last axis whose bias did not fit an int32.
  std::optional<Source> source;
  bool rounds_reads = false;    // It may quantize what it reads as it runs.
  bool only_converts = false;   // It changes only how its input is stored, as a cast or a Q/DQ pair does.
  std::optional<size_t> place;  // Its index in an ONNX graph.
  bool only_rounds = false;     // It is meant to give what it reads, on the levels of its range.
  bool is_output = false;       // It stands for an output of the model, as the verdict saw it.
};

// The real values that a quantized tensor can hold: one range, or one for each place along the axis.
struct QuantizedRange {
  std::vector<double> low;
  std::vector<double> high;
  double steps = 0;
  size_t axis = 0;
  double relative_step = 0;  // For levels that are floats: the step as a share of the value. `steps` are the finest.

  double mean_step() const;
};

// Of a tensor that is stored in 8-bit floats or narrower ones, with one scale.
QuantizedRange range_of_floats(const NumberFormat& format, double scale);

class Trace {
 public:
  // The nodes must come in an order in which they can run.
  void add_node(TracedNode node);
  // Only floats are kept, as float32.
  void add_value(const std::string& name, const Tensor& value);
  // The value must be there. Ranges that do not fit its shape are left out.
  void add_range(const std::string& name, QuantizedRange range);
  // `source` is the tensor that the output comes from.
  void add_output(const NamedTensor& output, const std::string& source);
  void forget_wiring() { has_wiring_ = false; }
  void keep_stored(Tensors values) { stored_ = std::move(values); }

  const std::vector<TracedNode>& nodes() const { return nodes_; }
  // Both are null if the trace has none for the tensor.
  const Tensor* find(const std::string& name) const;
  const QuantizedRange* range_of(const std::string& name) const;
  const Tensor& at(const std::string& name) const { return values_.at(name); }
  size_t producer(const std::string& name) const { return producers_.at(name); }
  // If not, only the order of the nodes is known, and each is taken to read the one before it.
  bool has_wiring() const { return has_wiring_; }
  bool knows_quantization() const;
  bool feeds_softmax(const std::string& name) const { return softmax_reads_.contains(name); }
  // For an ONNX model, its inputs and inner tensors in their own types. Its tensors have the names that the file gives.
  const Tensors& stored() const { return stored_; }

  // The nearest tensor with values that this node's result comes from, if it reads only one. Empty otherwise.
  std::string source_of(const TracedNode& node) const;
  // The nodes that compute `tensor` from the nearest tensors that are given, in order. Those go into `starts`.
  std::vector<size_t> nodes_behind(const std::string& tensor, const std::function<bool(const std::string&)>& is_given,
                                   std::vector<std::string>* starts = nullptr) const;

 private:
  std::vector<TracedNode> nodes_;
  std::unordered_map<std::string, Tensor> values_;
  std::unordered_map<std::string, QuantizedRange> ranges_;
  std::unordered_map<std::string, size_t> producers_;
  std::set<std::string> softmax_reads_;
  Tensors stored_;
  bool has_wiring_ = true;
};

// The name in a trace of the model's output of that name.
std::string traced_output(const std::string& name);
// The reverse. Any other name stays as it is.
std::string untraced_name(const std::string& name);

// From a run that returned inner tensors, with or without a record of its layers.
Trace trace_of_layers(const TracedRun& run);
// From the outputs of a PyTorch run that recorded its calls.
Trace trace_of_calls(const Tensors& results);

}  // namespace twinrun
