// Regroups the samples' views into the batches that one model takes.
#pragma once

#include <set>

#include "evaluation/preprocess/preparer.h"

namespace twinrun {

// What a reader should know about one sample on one back end.
using SampleWarnings = std::set<std::string>;

struct Batch {
  // Rows [first, first + count) are those of the chunk's sample at `place`.
  struct Part {
    size_t place = 0;
    size_t first = 0;
    size_t count = 0;
  };
  Tensors inputs;
  size_t rows = 1;  // With the padding.
  std::vector<Part> parts;
};

class Batcher {
 public:
  // `ports` are absent if the model declares none.
  Batcher(const Plan& plan, std::optional<std::vector<Port>> ports, std::string model);

  bool has_fixed_batch() const;
  // How many samples fill a batch, if each is one row.
  size_t samples_in_batch() const;
  // Whether whole batches of this array reach the model without being converted.
  bool takes_as_stored(const ArrayFile& array) const;
  // Skipped samples are passed over. `remarks` has one entry for each sample.
  void for_each_batch(std::span<const Prepared> chunk, std::span<SampleWarnings> warnings,
                      const std::function<void(Batch)>& take) const;

 private:
  // The sample's tensors as rows of the model's inputs.
  Tensors rows_for(const Prepared& sample) const;
  Tensor as_rows(const Prepared& sample, Tensor views, const Port& port) const;
  size_t batch_rows(const Prepared& sample, const Tensors& rows) const;
  // One after the other, and padded to so many rows.
  Tensors joined(std::span<const Tensors> slices, size_t rows) const;
  void slice_block(std::span<const Prepared> chunk, const std::function<void(Batch)>& take) const;
  Tensors finalize_inputs(Tensors inputs, const Prepared& sample) const;

  const Plan& plan_;
  std::optional<std::vector<Port>> ports_;  // Without those that are filled.
  std::vector<Port> filled_;
  std::vector<std::string> order_;
  std::string model_;
  BlockPool blocks_;
};

}  // namespace twinrun
