// Memory that a worker can map, so that tensors which are made in it reach the worker without a copy.
#pragma once

#include <mutex>

#include "core/file.h"
#include "twinrun/tensor.h"

namespace twinrun {

// The protocol places tensors at multiples of this.
inline constexpr size_t tensor_alignment = 64;

constexpr size_t aligned_size(size_t bytes) {
  return (bytes + tensor_alignment - 1) / tensor_alignment * tensor_alignment;
}

// The start of the page that holds this offset.
uint64_t page_start(uint64_t offset);

// A file, or a part of one, that is mapped into memory. A worker can map it too, but cannot write to it.
class SharedBlock {
 public:
  // Allocates a block for this process to fill. Returns null if the system refuses.
  static std::shared_ptr<SharedBlock> make(size_t size);
  // Maps a part of a file. Returns null if the file is too short or cannot be mapped. Reading the bytes raises SIGBUS
  // if the file shrinks later, so only a worker may read them.
  static std::shared_ptr<const SharedBlock> of_file(const InputFile& file, uint64_t offset, size_t size);
  // The block that contains the address, or null for an address in ordinary memory.
  static std::shared_ptr<const SharedBlock> holding(const std::byte* address);

  // `bytes` are mapped from `offset` in the file.
  SharedBlock(Descriptor file, uint64_t offset, std::span<std::byte> bytes)
      : file_(std::move(file)), offset_(offset), bytes_(bytes) {}
  SharedBlock(const SharedBlock&) = delete;
  SharedBlock& operator=(const SharedBlock&) = delete;
  ~SharedBlock();

  int fd() const { return file_.get(); }
  std::span<std::byte> bytes() const { return bytes_; }
  // The tensor's offset in the file. Returns nullopt unless the whole tensor lies in this block, aligned as the
  // protocol requires.
  std::optional<size_t> offset_of(const Tensor& tensor) const;

 private:
  Descriptor file_;
  uint64_t offset_;
  std::span<std::byte> bytes_;
};

// Allocates tensors in shared blocks. A block is reused once its tensors are gone, because getting new pages costs more
// than filling them.
class BlockPool {
 public:
  struct Form {
    DType dtype;
    Shape shape;
  };

  // Returns uninitialised tensors, all in one block, or in ordinary memory if no block is available. Thread-safe.
  std::vector<Tensor> empty(const std::vector<Form>& forms) const;

 private:
  struct State {
    std::mutex mutex;
    std::vector<std::shared_ptr<SharedBlock>> idle;
    size_t lent = 0;
  };

  std::shared_ptr<SharedBlock> borrow(size_t size) const;

  std::shared_ptr<State> state_ = std::make_shared<State>();
};

}  // namespace twinrun
