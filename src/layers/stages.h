// Tells which tensors of two traces can stand for each other, by the layers with weights that lie before them. Along a
// network's residual connections all tensors look alike, and after a fault none looks like its own counterpart.
#pragma once

#include <map>
#include <string>
#include <unordered_map>

#include "layers/trace.h"

namespace twinrun {

// From a node of the test side to those of the reference that have its weights.
using Anchors = std::multimap<std::string, std::string>;

// A tensor's stage is the last of the anchored layers that it depends on, in the reference's order.
class Stages {
 public:
  Stages(const Trace& reference, const Trace& test, const Anchors& anchors);

  // True if a tensor is not known.
  bool are_same(const std::string& test, const std::string& reference) const;
  // Whether the tensor is the first that shows what an anchored layer has computed.
  bool begins_stage(const std::string& test) const { return firsts_.contains(test); }

 private:
  std::unordered_map<std::string, size_t> ours_;
  std::unordered_map<std::string, size_t> theirs_;
  std::set<std::string> firsts_;
};

}  // namespace twinrun
