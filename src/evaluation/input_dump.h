// --dump-inputs: what the models really get.
#pragma once

#include "store/staged_folder.h"
#include "twinrun/tensor.h"

namespace twinrun {

class InputDump {
 public:
  static constexpr size_t most_samples = 8;

  InputDump(const fs::path& folder, std::vector<std::string> backends);

  // Each back end may call it from a thread of its own.
  void add(size_t backend, const Tensors& inputs);
  // Returns a line about each back end's first inputs.
  std::vector<std::string> publish();

 private:
  fs::path folder_;
  StagedFolder staged_;
  std::vector<std::string> backends_;
  std::vector<size_t> runs_;
  std::vector<std::string> lines_;
};

}  // namespace twinrun
