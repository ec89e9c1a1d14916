#include "text/text_feeder.h"

#include "core/fail.h"

namespace twinrun {

TextFeeder::TextFeeder(const TextTask& task, const ModelOnBackend& side)
    : task_(task), model_file_(side.model), model_(make_text_model(task, std::make_shared<Runner>(side))) {}

void TextFeeder::for_each(const std::vector<size_t>& samples, const std::function<void(const Feed&)>& take) const {
  for (const size_t index : samples) {
    const EncodedItem encoded = task_.encode(index, model_file_);
    if (!encoded.pieces.empty()) take({{index}, model_->feed(encoded.pieces.front())});
  }
}

std::vector<Tensors> TextFeeder::first(size_t most) const {
  std::vector<Tensors> inputs;
  for (size_t index = 0; index < task_.plan().dataset.items.size() && inputs.size() < most; ++index)
    for_each({index}, [&](const Feed& feed) { inputs.push_back(feed.inputs); });
  if (inputs.empty()) fail_input("no sample of {} could be read", task_.plan().recipe.data.string());
  return inputs;
}

// A token takes 8 bytes, and its logits may take half a megabyte.
size_t TextFeeder::most_held_samples() const {
  constexpr size_t most_with_logits = 8;
  return task_.task() == Task::language_model || task_.task() == Task::speech ? most_with_logits
                                                                              : Feeder::most_held_samples();
}

}  // namespace twinrun
