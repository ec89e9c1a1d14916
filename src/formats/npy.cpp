#include "formats/npy.h"

#include <algorithm>
#include <array>
#include <cstring>

#include "core/arrays.h"
#include "core/fail.h"
#include "core/onnx_types.h"
#include "core/text.h"

namespace twinrun {
namespace {

constexpr std::string_view magic = "\x93NUMPY";
// In the order of DType. NumPy has no bfloat16: ml_dtypes' is saved as two opaque bytes.
constexpr std::array<std::string_view, 13> npy_type_codes = {"f8", "f4", "f2", "V2", "i1", "i2", "i4",
                                                             "i8", "u1", "u2", "u4", "u8", "b1"};

// The header is a Python dictionary. Returns the text from a key's value on.
std::string_view value_of(std::string_view header, std::string_view key, const std::string& source) {
  const size_t start = header.find_first_not_of(": ", header.find(':', header.find(key)));
  if (start == std::string_view::npos) fail_input("{} has a damaged .npy header: it lacks '{}'", source, key);
  return header.substr(start);
}

Shape parse_shape(std::string_view text, const std::string& source) {
  if (!text.starts_with('(') || text.find(')') == text.npos)
    fail_input("{} has a damaged shape in its .npy header", source);
  text = text.substr(1, text.find(')') - 1);
  Shape shape;
  while (text.find_first_not_of(' ') != text.npos) {
    std::string_view word = text.substr(0, text.find(','));
    text.remove_prefix(std::min(word.size() + 1, text.size()));
    if (word.ends_with('L')) word.remove_suffix(1);  // Python 2's long integers.
    const auto size = parse_integer(word);
    if (!size || *size < 0) fail_input("{} has {:?} as a size in its .npy header", source, word);
    shape.push_back(*size);
  }
  return shape;
}

NpyHeader parse_header(std::string_view text, const std::string& source) {
  std::string_view descr = value_of(text, "descr", source);
  if (descr.starts_with('[')) fail_input("{} holds a structured array; save each field as an array of its own", source);
  descr = descr.substr(1, descr.find(descr.front(), 1) - 1);
  const auto* code =
      std::ranges::find(npy_type_codes, descr.substr(std::min(descr.find_first_not_of("<>|="), descr.size())));
  if (descr.ends_with('O')) {
    fail_input("{} holds pickled Python objects, which are never loaded. Save plain arrays: np.savez(path, name=array)",
               source);
  }
  if (code == npy_type_codes.end())
    fail_input("{} has NumPy type {:?}; the types read are {}", source, descr, supported_types);
  return {.dtype = static_cast<DType>(code - npy_type_codes.begin()),
          .big_endian = descr.starts_with('>'),
          .fortran_order = value_of(text, "fortran_order", source).starts_with("True"),
          .shape = parse_shape(value_of(text, "shape", source), source)};
}

}  // namespace

NpyHeader parse_npy_header(const ReadBytes& read, uint64_t size, const std::string& source) {
  constexpr uint32_t longest_header = 1 << 16;
  std::array<char, 8> start{};
  if (size >= start.size() + 4) read(start.data(), start.size());
  if (!std::string_view(start.data(), start.size()).starts_with(magic)) {
    fail_input("{} does not start as a .npy file does. Write it with np.save; raw bytes go in a .bin file", source);
  }
  if (start[6] < 1 || start[6] > 3)
    fail_input("{} is .npy version {}; versions 1 to 3 are read", source, static_cast<int>(start[6]));
  const size_t length_bytes = start[6] == 1 ? 2 : 4;
  uint32_t length = 0;
  read(&length, length_bytes);
  size -= start.size() + length_bytes;
  if (length > size || length > longest_header) fail_input("{} is cut short or damaged in its .npy header", source);
  std::string text(length, '\0');
  read(text.data(), length);
  NpyHeader header = parse_header(text, source);

  const uint64_t needed = element_count(header.shape) * item_size(header.dtype);
  if (needed != size - length) {
    fail_input(
        "{} declares {}{}, which is {} bytes, and holds {}. It is cut short or has more than one array; save it again",
        source, to_string(header.dtype), shape_text(header.shape), needed, size - length);
  }
  return header;
}

Tensor parse_npy(const ReadBytes& read, uint64_t size, const std::string& source) {
  NpyHeader header = parse_npy_header(read, size, source);
  if (header.fortran_order) std::ranges::reverse(header.shape);
  Tensor tensor = Tensor::empty(header.dtype, header.shape);
  read(tensor.mutable_data(), tensor.nbytes());
  const size_t item = item_size(header.dtype);
  for (size_t at = 0; header.big_endian && at < tensor.nbytes(); at += item) {
    std::reverse(tensor.mutable_data() + at, tensor.mutable_data() + at + item);
  }
  if (!header.fortran_order) return tensor;
  std::vector<size_t> reversed;
  for (size_t axis = header.shape.size(); axis-- > 0;) reversed.push_back(axis);
  return transpose(tensor, reversed);
}

Tensor parse_npy(std::string_view bytes, const std::string& source) {
  const auto read = [&](void* out, size_t count) {
    std::memcpy(out, bytes.data(), count);
    bytes.remove_prefix(count);
  };
  return parse_npy(read, bytes.size(), source);
}

Tensor read_npy(const fs::path& path) {
  const InputFile file(path);
  uint64_t offset = 0;
  const auto read = [&](void* out, size_t count) { file.read(std::exchange(offset, offset + count), out, count); };
  return parse_npy(read, file.size(), path.string());
}

void write_npy(const fs::path& path, const Tensor& tensor) {
  write_file(path, [&](OutputFile& file) {
    file.write(npy_header(tensor));
    file.write(tensor.data(), tensor.nbytes());
  });
}

std::string npy_header(const Tensor& tensor) {
  std::string sizes;
  for (const int64_t size : tensor.shape()) sizes += fmt::format("{},", size);
  std::string text = fmt::format("{{'descr': '<{}', 'fortran_order': False, 'shape': ({}), }}",
                                 npy_type_codes[static_cast<size_t>(tensor.dtype())], sizes);
  // The data starts at a multiple of 64 bytes.
  const size_t prefix = magic.size() + 4;
  text.append(63 - (prefix + text.size()) % 64, ' ').push_back('\n');
  std::string header(magic);
  header += {1, 0, static_cast<char>(text.size() & 0xff), static_cast<char>(text.size() >> 8)};
  return header + text;
}

}  // namespace twinrun
