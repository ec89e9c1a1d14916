// Regroups the samples' views into the batches that one model takes.
#pragma once

#include <set>

#include "evaluation/preprocess/preparer.h"

namespace twinrun {

// Warnings about one sample on one back end, which become notes of the result.
using SampleWarnings = std::set<std::string>;

// The inputs of one run, and which sample each row belongs to.
struct Batch {
  // Rows [first, first + count) are those of the chunk's sample at `place`.
  struct Part {
    size_t place = 0;
    size_t first = 0;
    size_t count = 0;
  };
  Tensors inputs;
  size_t rows = 1;  // Including the rows of padding.
  std::vector<Part> parts;
};

// A Batcher fits samples to one model's inputs: their layout, type and batch size.
class Batcher {
 public:
  // `ports` are absent if the model declares none.
  Batcher(const Plan& plan, std::optional<std::vector<Port>> ports, std::string model);

  bool has_fixed_batch() const;
  // How many samples fill a batch, if each is one row.
  size_t samples_in_batch() const;
  // Whether whole batches of this array reach the model without being converted.
  bool takes_as_stored(const ArrayFile& array) const;
  // Whether the model gets this sample's pixels with the channels last.
  bool feeds_channels_last(const Prepared& sample) const;
  // Calls `take` with each batch of the chunk, leaving out skipped samples. `warnings` has one entry for each sample.
  void for_each_batch(std::span<const Prepared> chunk, std::span<SampleWarnings> warnings,
                      const std::function<void(Batch)>& take) const;

 private:
  // The sample's tensors as rows of the model's inputs.
  Tensors rows_for(const Prepared& sample) const;
  Tensor as_rows(const Prepared& sample, Tensor views, const Port& port) const;
  size_t batch_rows(const Prepared& sample, const Tensors& rows) const;
  // Concatenates the slices, and pads them to `rows` rows.
  Tensors joined(std::span<const Tensors> slices, size_t rows) const;
  void slice_block(std::span<const Prepared> chunk, const std::function<void(Batch)>& take) const;
  // Drops the batch axis where the model has none, adds the constant inputs of `fill`, and sorts the inputs into the
  // model's order.
  Tensors finalize_inputs(Tensors inputs, const Prepared& sample) const;

  const Plan& plan_;
  std::optional<std::vector<Port>> ports_;  // The inputs that samples feed, which excludes those of `fill`.
  std::vector<Port> filled_;
  std::vector<std::string> order_;
  std::string model_;
  BlockPool blocks_;
};

}  // namespace twinrun
