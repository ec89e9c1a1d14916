#include "evaluation/preprocess/feeds.h"

#include "core/fail.h"
#include "evaluation/preprocess/prefetch.h"

namespace twinrun {

PreparedFeeder::PreparedFeeder(const Plan& plan, const Preparer& preparer,
                               const std::optional<std::vector<Port>>& ports, const std::string& model)
    : plan_(plan), preparer_(preparer), batcher_(plan, ports, model) {}

void PreparedFeeder::feed(std::span<const Prepared> chunk, const std::function<void(const Feed&)>& take) const {
  std::vector<SampleWarnings> warnings(chunk.size());
  batcher_.for_each_batch(chunk, warnings, [&](const Batch& batch) {
    Feed made{.inputs = batch.inputs};
    for (const Batch::Part& part : batch.parts) made.samples.push_back(chunk[part.place].index);
    take(made);
  });
}

void PreparedFeeder::for_each(const std::vector<size_t>& samples, const std::function<void(const Feed&)>& take) const {
  const std::vector<Chunk> chunks = in_chunks(samples, batcher_.has_fixed_batch() ? batcher_.samples_in_batch() : 1);
  Prefetch prefetch(preparer_, chunks);
  for (size_t i = 0; i < chunks.size(); ++i) feed(prefetch.next(), take);
}

std::vector<Tensors> PreparedFeeder::first(size_t most) const {
  const size_t size = batcher_.has_fixed_batch() || plan_.recipe.batch ? batcher_.samples_in_batch() : 1;
  std::vector<Tensors> inputs;
  for (size_t index = 0; index < plan_.dataset.items.size() && inputs.size() < most;) {
    std::vector<Prepared> chunk;
    while (chunk.size() < size && index < plan_.dataset.items.size()) chunk.push_back(preparer_.prepare(index++));
    feed(chunk, [&](const Feed& each) { inputs.push_back(each.inputs); });
  }
  if (inputs.empty()) fail_input("no sample of {} could be read", plan_.recipe.data.string());
  inputs.resize(std::min(inputs.size(), most));
  return inputs;
}

}  // namespace twinrun
