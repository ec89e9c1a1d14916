// Splits an output into parts whose values are of quite different sizes, as a detector's coordinates and scores are. An
// error that ruins the smaller part is next to nothing in the norm of the whole.
#pragma once

#include <vector>

#include "core/arrays.h"
#include "core/error_profile.h"

namespace twinrun {

class Parts {
 public:
  // Most outputs are one part.
  explicit Parts(const Tensor& reference);

  // For each part, from that of the largest values down, the size of `to` - `from` where both are finite. Both have the
  // reference's shape.
  std::vector<Deviation> deviations(const Tensor& from, const Tensor& to) const;
  // The size of the reference's own values.
  const std::vector<Deviation>& sizes() const { return sizes_; }
  const std::vector<size_t>& counts() const { return counts_; }
  // The part that the element at this position belongs to.
  size_t part_at(size_t position) const { return part_of_[position / run_ % part_of_.size()]; }

 private:
  std::vector<Deviation> gather(const Tensor* from, const Tensor& to) const;

  size_t run_ = 1;                  // How many elements in a row belong to one channel.
  std::vector<size_t> part_of_{0};  // For each channel.
  std::vector<Deviation> sizes_;
  std::vector<size_t> counts_;
};

}  // namespace twinrun
