// Implements --dump-inputs, which shows the tensors that the models receive after preprocessing.
#pragma once

#include "store/staged_folder.h"
#include "twinrun/tensor.h"

namespace twinrun {

// An InputDump saves the inputs of each back end's first runs as .npz files.
class InputDump {
 public:
  static constexpr size_t most_samples = 8;

  InputDump(const fs::path& folder, std::vector<std::string> backends);

  // Calls for different back ends may come from different threads.
  void add(size_t backend, const Tensors& inputs);
  // Moves the files into place, and returns a line that describes each back end's first inputs.
  std::vector<std::string> publish();

 private:
  fs::path folder_;
  StagedFolder staged_;
  std::vector<std::string> backends_;
  std::vector<size_t> runs_;
  std::vector<std::string> lines_;
};

}  // namespace twinrun
