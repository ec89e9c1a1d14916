#include "protocol/reply_memory.h"

#include <algorithm>

namespace twinrun {
namespace {

bool is_large(const Tensors& tensors) {
  constexpr size_t large_bytes = 4 << 20;
  size_t bytes = 0;
  for (const NamedTensor& named : tensors) bytes += named.tensor.nbytes();
  return bytes >= large_bytes;
}

}  // namespace

void ReplyWatch::watch(Tensors& reply) {
  is_large_ = is_large(reply);
  if (!is_large_) return;
  const auto owner = std::make_shared<const Tensors>(reply);
  for (auto& [name, tensor] : reply) tensor = Tensor::view_of(tensor.dtype(), tensor.shape(), tensor.data(), owner);
  in_use_ = owner;
}

Tensors ReplyMemory::place(Tensors reply, bool last_is_released) {
  if (!last_is_released || !is_large(reply)) {
    blocks_ = {};
    return reply;
  }
  std::vector<BlockPool::Form> forms;
  for (const auto& [name, tensor] : reply) forms.push_back({tensor.dtype(), tensor.shape()});
  std::vector<Tensor> placed = blocks_.empty(forms);
  for (size_t i = 0; i < reply.size(); ++i) {
    std::copy_n(reply[i].tensor.data(), reply[i].tensor.nbytes(), placed[i].mutable_data());
    reply[i].tensor = std::move(placed[i]);
  }
  return reply;
}

}  // namespace twinrun
