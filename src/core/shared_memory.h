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

// A mapped file, or a part of one, which a worker cannot write to.
class SharedBlock {
 public:
  // New memory, for this process to fill. Null if the system gives none.
  static std::shared_ptr<SharedBlock> make(size_t size);
  // Null unless the file has those bytes now, and can be mapped. Reading them raises SIGBUS if it shrinks later, so
  // this is for bytes that only a worker reads.
  static std::shared_ptr<const SharedBlock> of_file(const InputFile& file, uint64_t offset, size_t size);
  // Null for an address in ordinary memory.
  static std::shared_ptr<const SharedBlock> holding(const std::byte* address);

  // `bytes` are mapped from `offset` in the file.
  SharedBlock(Descriptor file, uint64_t offset, std::span<std::byte> bytes)
      : file_(std::move(file)), offset_(offset), bytes_(bytes) {}
  SharedBlock(const SharedBlock&) = delete;
  SharedBlock& operator=(const SharedBlock&) = delete;
  ~SharedBlock();

  int fd() const { return file_.get(); }
  std::span<std::byte> bytes() const { return bytes_; }
  // In the file. Nothing unless the whole tensor lies in it, at a place that the protocol allows.
  std::optional<size_t> offset_of(const Tensor& tensor) const;

 private:
  Descriptor file_;
  uint64_t offset_;
  std::span<std::byte> bytes_;
};

// A block is used again once its tensors are gone, since new pages cost more than filling them does.
class BlockPool {
 public:
  struct Form {
    DType dtype;
    Shape shape;
  };

  // Tensors that are not initialised, all in one block, or in ordinary memory if none is to be had. From any thread.
  std::vector<Tensor> empty(const std::vector<Form>& forms) const;

 private:
  struct Stock {
    std::mutex mutex;
    std::vector<std::shared_ptr<SharedBlock>> idle;
    size_t lent = 0;
  };

  std::shared_ptr<SharedBlock> borrow(size_t size) const;

  std::shared_ptr<Stock> stock_ = std::make_shared<Stock>();
};

}  // namespace twinrun
