#include "protocol/tensors.h"

#include <algorithm>
#include <array>
#include <cerrno>
#include <climits>

#include <fcntl.h>
#include <nlohmann/json.hpp>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/uio.h>

#include "core/fail.h"
#include "core/shared_memory.h"

namespace twinrun {
namespace {

// Limits the tensors that `repeat` may expand to, so that a tiny message cannot exhaust the reader's memory.
constexpr size_t most_repeated = 1 << 16;

struct Placed {
  Descriptor memory;
  std::vector<size_t> offsets;
};

bool has_bytes(const NamedTensor& named) { return named.tensor.size() > 0; }

std::optional<Placed> place_without_copy(const Tensors& tensors) {
  const auto block = SharedBlock::holding(std::ranges::find_if(tensors, has_bytes)->tensor.data());
  if (!block) return std::nullopt;
  Placed placed;
  for (const NamedTensor& named : tensors) {
    const auto offset = has_bytes(named) ? block->offset_of(named.tensor) : 0;
    if (!offset) return std::nullopt;
    placed.offsets.push_back(*offset);
  }
  placed.memory = Descriptor(fcntl(block->fd(), F_DUPFD_CLOEXEC, 0));
  return placed.memory.is_open() ? std::optional(std::move(placed)) : std::nullopt;
}

void write_pieces(const Descriptor& memory, std::span<iovec> pieces) {
  while (!pieces.empty()) {
    const ssize_t put = writev(memory.get(), pieces.data(), static_cast<int>(std::min<size_t>(pieces.size(), IOV_MAX)));
    if (put < 0 && errno == EINTR) continue;
    if (put < 0) fail_input("cannot write shared memory: {}", system_reason());
    auto rest = static_cast<size_t>(put);
    for (; !pieces.empty() && rest >= pieces.front().iov_len; pieces = pieces.subspan(1))
      rest -= pieces.front().iov_len;
    if (rest > 0) pieces.front() = {static_cast<char*>(pieces.front().iov_base) + rest, pieces.front().iov_len - rest};
  }
}

Placed place_copies(const Tensors& tensors) {
  static std::array<char, tensor_alignment> padding{};
  Placed placed{Descriptor(memfd_create("twinrun", MFD_CLOEXEC | MFD_ALLOW_SEALING))};
  if (!placed.memory.is_open()) fail_runtime("cannot make shared memory: {}", system_reason());
  std::vector<iovec> pieces;
  size_t end = 0;
  for (const auto& [name, tensor] : tensors) {
    const size_t offset = placed.offsets.emplace_back(aligned_size(end));
    if (offset > end) pieces.push_back({padding.data(), offset - end});
    if (tensor.size() > 0) pieces.push_back({const_cast<std::byte*>(tensor.data()), tensor.nbytes()});
    end = offset + tensor.nbytes();
  }
  write_pieces(placed.memory, pieces);
  fcntl(placed.memory.get(), F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_WRITE);
  return placed;
}

Placed place(const Tensors& tensors) {
  if (std::ranges::none_of(tensors, has_bytes)) return {.offsets = std::vector<size_t>(tensors.size())};
  std::optional<Placed> in_place = place_without_copy(tensors);
  return in_place ? std::move(*in_place) : place_copies(tensors);
}

// If the list consists of runs with the same names, types and shapes at evenly spaced offsets, returns the length of
// one run. Otherwise returns the length of the whole list.
size_t period_of(const Tensors& tensors, const std::vector<size_t>& offsets) {
  const size_t all = tensors.size();
  if (all < 2 || all > most_repeated) return all;
  const auto again = std::ranges::find(tensors.begin() + 1, tensors.end(), tensors[0].name, &NamedTensor::name);
  const auto period = static_cast<size_t>(again - tensors.begin());
  if (all % period != 0) return all;
  for (size_t i = period; i < all; ++i) {
    const size_t first = i % period;
    const auto& [name, tensor] = tensors[first];
    const bool alike = tensors[i].name == name && tensors[i].tensor.dtype() == tensor.dtype() &&
                       tensors[i].tensor.shape() == tensor.shape();
    const bool in_step = offsets[first + period] >= offsets[first] &&
                         offsets[i] - offsets[i - period] == offsets[first + period] - offsets[first];
    if (!alike || !in_step) return all;
  }
  return period;
}

struct Entry {
  std::string name;
  DType dtype;
  Shape shape;
  size_t offset;
  size_t step;
  size_t bytes;
};

size_t size_of(const Descriptor& memory, bool any_file) {
  if (!memory.is_open()) return 0;
  struct stat status{};
  // Memory that could still shrink would let a worker end this process with SIGBUS.
  const int seals = any_file ? F_SEAL_SHRINK : fcntl(memory.get(), F_GET_SEALS);
  if (seals < 0 || (seals & F_SEAL_SHRINK) == 0 || fstat(memory.get(), &status) != 0)
    fail_runtime("a message came with memory that is not sealed");
  return static_cast<size_t>(status.st_size);
}

Entry read_entry(const Json& json, size_t repeat, size_t file_size) {
  Entry entry{text_from_json(json.at("name")), dtype_from_json(json.at("dtype")), json.at("shape").get<Shape>(),
              json.at("offset").get<size_t>(), json.value("step", size_t{0})};
  entry.bytes = element_count(entry.shape) * item_size(entry.dtype);
  const bool is_inside = entry.offset <= file_size && entry.bytes <= file_size - entry.offset &&
                         (repeat == 1 || entry.step <= (file_size - entry.offset - entry.bytes) / (repeat - 1));
  if (entry.bytes > 0 && (!is_inside || entry.offset % tensor_alignment != 0 || entry.step % tensor_alignment != 0))
    fail_runtime("a message places a tensor outside its memory");
  return entry;
}

std::shared_ptr<const void> map_part(const Descriptor& memory, size_t start, size_t end) {
  // MAP_POPULATE is not used: it takes twice as long as the page faults it saves, and a runtime's threads take those in
  // parallel.
  void* address = mmap(nullptr, end - start, PROT_READ, MAP_PRIVATE, memory.get(), static_cast<off_t>(start));
  if (address == MAP_FAILED) fail_runtime("cannot map {} bytes of tensors: {}", end - start, system_reason());
  return {address, [size = end - start](void* first) { munmap(first, size); }};
}

}  // namespace

Descriptor put_tensors(const Tensors& tensors, bool may_repeat, Json& message) {
  Placed placed = place(tensors);
  const size_t listed = may_repeat ? period_of(tensors, placed.offsets) : tensors.size();
  Json list = Json::array();
  for (size_t i = 0; i < listed; ++i) {
    const auto& [name, tensor] = tensors[i];
    list.push_back({{"name", exact_text(name)},
                    {"dtype", to_string(tensor.dtype())},
                    {"shape", tensor.shape()},
                    {"offset", placed.offsets[i]}});
    if (listed < tensors.size()) list.back()["step"] = placed.offsets[i + listed] - placed.offsets[i];
  }
  message["tensors"] = std::move(list);
  if (listed < tensors.size()) message["repeat"] = tensors.size() / listed;
  return std::move(placed.memory);
}

Tensors map_tensors(const Json& message, const Descriptor& memory, bool any_file) {
  const size_t file_size = size_of(memory, any_file);
  const Json list = message.value("tensors", Json::array());
  const auto repeat = message.value("repeat", size_t{1});
  if (repeat != 1 && (repeat == 0 || list.empty() || repeat > most_repeated / list.size()))
    fail_runtime("a message repeats {} tensors {} times", list.size(), repeat);
  std::vector<Entry> entries;
  size_t start = file_size;
  size_t end = 0;
  for (const Json& json : list) {
    const Entry& entry = entries.emplace_back(read_entry(json, repeat, file_size));
    if (entry.bytes == 0) continue;
    start = std::min<size_t>(start, page_start(entry.offset));
    end = std::max(end, entry.offset + (repeat - 1) * entry.step + entry.bytes);
  }
  const std::shared_ptr<const void> mapping = end > 0 ? map_part(memory, start, end) : nullptr;
  Tensors tensors;
  tensors.reserve(entries.size() * repeat);
  for (size_t run = 0; run < repeat; ++run) {
    for (const auto& [name, dtype, shape, offset, step, bytes] : entries) {
      const auto* base = static_cast<const char*>(mapping.get());
      tensors.push_back({name, bytes == 0
                                   ? Tensor::empty(dtype, shape)
                                   : Tensor::view_of(dtype, shape, base + (offset - start + run * step), mapping)});
    }
  }
  return tensors;
}

Json exact_text(const std::string& text) {
  if (std::ranges::all_of(text, [](char c) { return static_cast<unsigned char>(c) < 0x80; })) return text;
  return std::vector<unsigned char>(text.begin(), text.end());
}

std::string text_from_json(const Json& value) {
  if (value.is_string()) return value;
  const auto bytes = value.get<std::vector<unsigned char>>();
  return {bytes.begin(), bytes.end()};
}

DType dtype_from_json(const Json& value) {
  const auto dtype = parse_dtype(value.get<std::string>());
  if (!dtype) fail_runtime("a message names the unknown type {}", value.dump());
  return *dtype;
}

}  // namespace twinrun
