#include "formats/safetensors.h"

#include <array>

#include <nlohmann/json.hpp>

#include "core/fail.h"
#include "core/json.h"
#include "core/onnx_types.h"
#include "core/text.h"

namespace twinrun {
namespace {

// In the order of DType.
constexpr std::array<std::string_view, 13> safetensors_type_codes = {"F64", "F32", "F16", "BF16", "I8",  "I16", "I32",
                                                                     "I64", "U8",  "U16", "U32",  "U64", "BOOL"};

Tensor read_entry(const InputFile& file, uint64_t data_start, const std::string& name, const Json& entry) {
  const auto type = entry.at("dtype").get<std::string>();
  const auto* code = std::ranges::find(safetensors_type_codes, type);
  if (code == safetensors_type_codes.end()) {
    fail_input("'{}' in {} has type {}; the types read are {}", name, file.path().string(), type, supported_types);
  }
  if (holds_float(entry))
    fail_input("'{}' in {} has a size that is no integer. Save it again", name, file.path().string());
  const auto dtype = static_cast<DType>(code - safetensors_type_codes.begin());
  const auto shape = entry.at("shape").get<Shape>();
  const auto [first, last] = entry.at("data_offsets").get<std::pair<uint64_t, uint64_t>>();
  const uint64_t bytes = element_count(shape) * item_size(dtype);
  file.require(data_start, last);
  if (first > last || last - first != bytes) {
    fail_input("'{}' in {} is {}{}, which is {} bytes, and lies at {} to {}", name, file.path().string(),
               to_string(dtype), shape_text(shape), bytes, first, last);
  }
  Tensor tensor = Tensor::empty(dtype, shape);
  file.read(data_start + first, tensor.mutable_data(), bytes);
  return tensor;
}

// `take` gets the place where the data starts, and a tensor's name and entry in the header.
void for_each_entry(const InputFile& file, const std::function<void(uint64_t, const std::string&, const Json&)>& take) {
  uint64_t length = 0;
  file.read(0, &length, sizeof length);
  const Json header = parse_json(file.read(sizeof length, length), "the header of " + file.path().string());
  try {
    for (const auto& [name, entry] : header.items()) {
      if (name != "__metadata__") take(sizeof length + length, name, entry);
    }
  } catch (const Json::exception& error) {
    fail_input("{} has a damaged safetensors header: {}", file.path().string(), error.what());
  }
}

}  // namespace

Tensors read_safetensors(const fs::path& path) {
  const InputFile file(path);
  Tensors tensors;
  for_each_entry(file, [&](uint64_t start, const std::string& name, const Json& entry) {
    tensors.push_back({name, read_entry(file, start, name, entry)});
  });
  return tensors;
}

void require_whole_safetensors(const InputFile& file) {
  for_each_entry(file, [&](uint64_t start, const std::string&, const Json& entry) {
    const Json& end = entry.at("data_offsets").at(1);
    file.require(start, end.is_number_unsigned() ? end.get<uint64_t>() : UINT64_MAX);
  });
}

void write_safetensors(const fs::path& path, const Tensors& tensors) {
  Json header = Json::object();
  size_t offset = 0;
  for (const auto& [name, tensor] : tensors) {
    if (header.contains(name)) fail_input("cannot write {}: two tensors are named '{}'", path.string(), name);
    header[name] = {{"dtype", safetensors_type_codes[static_cast<size_t>(tensor.dtype())]},
                    {"shape", tensor.shape()},
                    {"data_offsets", {offset, offset + tensor.nbytes()}}};
    offset += tensor.nbytes();
  }
  std::string text = dump_json(header);
  text.append((8 - text.size() % 8) % 8, ' ');
  write_file(path, [&](OutputFile& file) {
    const uint64_t length = text.size();
    file.write(&length, sizeof length);
    file.write(text);
    for (const NamedTensor& named : tensors) file.write(named.tensor.data(), named.tensor.nbytes());
  });
}

}  // namespace twinrun
