// What a model returns at a padded position means nothing, and sound runtimes differ there. So a verdict leaves those
// positions out.
#pragma once

#include "twinrun/tensor.h"

namespace twinrun {

class Padding {
 public:
  Padding() = default;
  // The padding that a sample's mask marks with zeros. In the user's own samples, only what is surely padding counts,
  // since a position that is wrongly left out could hide a fault. In those that twinrun padded, all that may be counts.
  Padding(const Tensors& inputs, bool is_made_up);

  bool covers(const Tensor& output) const { return axis_of(output).has_value(); }
  // The output with zeros at the padded positions. NaN and infinity stay in the user's samples, because they survive
  // being multiplied by the mask.
  Tensor removed_from(const Tensor& output) const;
  const std::string& mask_name() const { return mask_.name; }

 private:
  std::optional<size_t> axis_of(const Tensor& output) const;

  NamedTensor mask_;  // It has no name if nothing is padded.
  bool is_made_up_ = false;
};

}  // namespace twinrun
