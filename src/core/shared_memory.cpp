#include "core/shared_memory.h"

#include <algorithm>
#include <map>

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

namespace twinrun {
namespace {

// F_SEAL_FUTURE_WRITE of Linux 5.1, which old headers lack. Only mappings made before the seal can still write.
constexpr int seal_future_write = 0x10;
// A pool lends at most this many blocks, because each holds a file descriptor and callers may keep tensors for long.
constexpr size_t most_lent = 20;

struct Blocks {
  std::mutex mutex;
  std::map<const std::byte*, std::weak_ptr<const SharedBlock>> by_end;
};

// The registry is never destroyed, because a static tensor could outlive it.
Blocks& all_blocks() {
  static auto* const blocks = new Blocks;
  return *blocks;
}

std::shared_ptr<SharedBlock> registered(std::shared_ptr<SharedBlock> block) {
  const std::scoped_lock lock(all_blocks().mutex);
  all_blocks().by_end[block->bytes().data() + block->bytes().size()] = block;
  return block;
}

}  // namespace

uint64_t page_start(uint64_t offset) { return offset - offset % static_cast<uint64_t>(sysconf(_SC_PAGESIZE)); }

std::shared_ptr<SharedBlock> SharedBlock::make(size_t size) {
  Descriptor file(memfd_create("twinrun", MFD_CLOEXEC | MFD_ALLOW_SEALING));
  // The pages are allocated now, because touching an unallocated one raises SIGBUS when memory is short.
  if (!file.is_open() || fallocate(file.get(), 0, 0, static_cast<off_t>(size)) != 0) return nullptr;
  void* start = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_POPULATE, file.get(), 0);
  if (start == MAP_FAILED) return nullptr;
  auto block = std::make_shared<SharedBlock>(std::move(file), 0, std::span(static_cast<std::byte*>(start), size));
  if (fcntl(block->fd(), F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | seal_future_write) != 0) return nullptr;
  return registered(std::move(block));
}

std::shared_ptr<const SharedBlock> SharedBlock::of_file(const InputFile& file, uint64_t offset, size_t size) {
  Descriptor own(fcntl(file.fd(), F_DUPFD_CLOEXEC, 0));
  struct stat status{};
  if (size == 0 || fstat(own.get(), &status) != 0 || std::cmp_less(status.st_size, offset + size)) return nullptr;
  const size_t before = offset - page_start(offset);
  void* start = mmap(nullptr, before + size, PROT_READ, MAP_PRIVATE, own.get(), static_cast<off_t>(offset - before));
  if (start == MAP_FAILED) return nullptr;
  posix_fadvise(own.get(), static_cast<off_t>(offset), static_cast<off_t>(size), POSIX_FADV_WILLNEED);
  return registered(
      std::make_shared<SharedBlock>(std::move(own), offset, std::span(static_cast<std::byte*>(start) + before, size)));
}

std::shared_ptr<const SharedBlock> SharedBlock::holding(const std::byte* address) {
  std::shared_ptr<const SharedBlock> block;
  {
    const std::scoped_lock lock(all_blocks().mutex);
    const auto next = all_blocks().by_end.upper_bound(address);
    if (next != all_blocks().by_end.end()) block = next->second.lock();
  }
  return block && !std::less()(address, block->bytes_.data()) ? block : nullptr;
}

SharedBlock::~SharedBlock() {
  const std::scoped_lock lock(all_blocks().mutex);
  all_blocks().by_end.erase(bytes_.data() + bytes_.size());
  const size_t before = offset_ - page_start(offset_);
  munmap(bytes_.data() - before, before + bytes_.size());
}

std::optional<size_t> SharedBlock::offset_of(const Tensor& tensor) const {
  const size_t offset = reinterpret_cast<uintptr_t>(tensor.data()) - reinterpret_cast<uintptr_t>(bytes_.data());
  const bool is_inside = offset <= bytes_.size() && tensor.nbytes() <= bytes_.size() - offset;
  return is_inside && (offset_ + offset) % tensor_alignment == 0 ? std::optional(offset_ + offset) : std::nullopt;
}

std::shared_ptr<SharedBlock> BlockPool::borrow(size_t size) const {
  std::shared_ptr<SharedBlock> block;
  {
    const std::scoped_lock lock(state_->mutex);
    if (size == 0 || state_->lent == most_lent) return nullptr;
    ++state_->lent;
    if (!state_->idle.empty()) {
      block = std::move(state_->idle.back());
      state_->idle.pop_back();
    }
  }
  if (!block || block->bytes().size() < size) block = SharedBlock::make(size);
  const auto give_back = [state = state_, block](const SharedBlock*) {
    const std::scoped_lock lock(state->mutex);
    --state->lent;
    if (block) state->idle.push_back(block);
  };
  return {block.get(), give_back};
}

std::vector<Tensor> BlockPool::empty(const std::vector<Form>& forms) const {
  size_t size = 0;
  for (const auto& [dtype, shape] : forms) size += aligned_size(element_count(shape) * item_size(dtype));
  const std::shared_ptr<SharedBlock> block = borrow(size);
  std::vector<Tensor> tensors;
  size_t offset = 0;
  for (const auto& [dtype, shape] : forms) {
    tensors.push_back(block ? Tensor::view_of(dtype, shape, block->bytes().data() + offset, block)
                            : Tensor::empty(dtype, shape));
    offset += aligned_size(tensors.back().nbytes());
  }
  return tensors;
}

}  // namespace twinrun
