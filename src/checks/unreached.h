// Lists the parts of a model that the samples never exercised, about which a verdict therefore says nothing.
#pragma once

#include <set>

#include "execution/runner.h"

namespace twinrun {

// Watches the samples of one comparison as they go by.
class CoverageTracker {
 public:
  // `trusted` is the back end that evaluates the conditions of the test model's If nodes.
  CoverageTracker(ModelOnBackend test, std::optional<ModelOnBackend> trusted);

  void add(const Tensors& inputs);
  std::vector<Unreached> unreached() const;

 private:
  void add_conditions(const Tensors& inputs);

  struct InputUse {
    bool was_filled = false;  // It had elements in some sample.
    bool is_mask = false;
    bool was_padded = false;
  };

  ModelOnBackend test_;
  std::optional<ModelOnBackend> conditions_model_;  // Absent if there is no If, or its condition cannot be computed.
  std::shared_ptr<Runner> conditions_;
  std::map<std::string, InputUse> inputs_;
  std::map<std::string, std::set<bool>> seen_;  // The values of each condition.
};

}  // namespace twinrun
