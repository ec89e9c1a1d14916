// Aligns the calls of a PyTorch model with the tensors of its ONNX export.
#pragma once

#include "execution/call_record.h"
#include "layers/onnx/agreement.h"

namespace twinrun {

// Which results of the calls the export has, in one alignment.
class CallAlignment {
 public:
  CallAlignment(Aligner& aligner, const Alignment& alignment);

  const std::vector<Call>& calls() const { return record_.calls; }
  // The calls from which a wrong output is reached through results that the export lacks, in the order of the run.
  const std::set<size_t>& diverging() const { return diverging_; }
  // Whether the value is the result of a call, and no tensor of the export equals it. What is computed from sizes alone
  // is never lost, since exporters fold it into constants.
  bool is_lost(const std::string& value) const;
  bool is_first_to_diverge(size_t call) const;
  // The call, and those that it depends on through lost results.
  std::set<size_t> layer_ending_in(size_t call) const { return calls_behind(calls()[call].reads, {call}); }
  // The export's tensors that equal the value.
  std::vector<std::string> exported(const std::string& value) const;
  // The result that an output of the model is. Empty if it comes from no call that was seen.
  std::string result_of_output(const std::string& output) const;
  bool has_untraced_output() const { return has_untraced_output_; }

 private:
  std::set<size_t> calls_behind(std::vector<std::string> values, std::set<size_t> found) const;

  CallRecord record_;
  std::map<std::string, size_t> producers_;  // From a recorded value to the call that returned it.
  std::map<std::string, std::vector<std::string>> exported_;
  std::set<size_t> diverging_;
  bool has_untraced_output_ = false;  // A wrong output comes from no call that was seen.
};

// The export's first diverging nodes that compute on these recorded values. If none does, the first of all.
graph::NodeSet first_nodes_after(const graph::Model& model, const Alignment& alignment,
                                 const std::vector<std::string>& values);

// Lists each call as a layer, with the nodes that it became.
std::vector<Layer> call_layers(const GraphPair& models, const Tensors& inputs, const Settings& settings);

}  // namespace twinrun
