// Writes a model, copying its large weights from file to file.
#include "core/fail.h"
#include "graph/storage.h"

namespace twinrun::graph {
namespace {

constexpr uint64_t largest_single_file = 2'000'000'000;

// The tag and the length that start a nested field.
std::string field_start(int number, uint64_t size) {
  std::string bytes(1, static_cast<char>(number << 3 | 2));
  for (; size >= 0x80; size >>= 7) bytes.push_back(static_cast<char>(size | 0x80));
  bytes.push_back(static_cast<char>(size));
  return bytes;
}

std::string serialize(const google::protobuf::MessageLite& message, const fs::path& path) {
  std::string bytes;
  if (!message.SerializeToString(&bytes)) fail_input("cannot write {}: its graph alone is over 2 GB", path.string());
  return bytes;
}

void write_with_second_file(const Storage& storage, const fs::path& path) {
  constexpr uint64_t page = 4096;  // Runtimes map weights that start on a page.
  const fs::path second = path.string() + ".data";
  onnx::ModelProto model = storage.proto;
  write_file(second, [&](OutputFile& file) {
    uint64_t offset = 0;
    for (onnx::TensorProto& tensor : *model.mutable_graph()->mutable_initializer()) {
      if (tensor.data_location() != onnx::TensorProto::EXTERNAL) continue;
      const Extent& extent = storage.extents.at(tensor.name());
      const std::map<std::string, std::string> fields = {
          {"location", second.filename()}, {"offset", std::to_string(offset)}, {"length", std::to_string(extent.size)}};
      for (const auto& [key, value] : fields) {
        auto* entry = tensor.add_external_data();
        entry->set_key(key);
        entry->set_value(value);
      }
      const std::string padding((page - extent.size % page) % page, '\0');
      file.copy_from(*extent.file, extent.offset, extent.size);
      file.write(padding);
      offset += extent.size + padding.size();
    }
  });
  write_file(path, serialize(model, path));
}

void write_single_file(const Storage& storage, const fs::path& path) {
  onnx::ModelProto model = storage.proto;
  const std::unique_ptr<onnx::GraphProto> graph(model.release_graph());
  graph->clear_initializer();
  const std::string structure = serialize(*graph, path);

  // Each initializer up to its raw bytes, which follow from their extent.
  std::vector<std::pair<std::string, Extent>> pieces;
  uint64_t graph_size = structure.size();
  for (onnx::TensorProto tensor : storage.proto.graph().initializer()) {
    Extent extent;
    if (tensor.data_location() == onnx::TensorProto::EXTERNAL) extent = storage.extents.at(tensor.name());
    tensor.clear_data_location();
    std::string start = serialize(tensor, path);
    if (extent.file) start += field_start(onnx::TensorProto::kRawDataFieldNumber, extent.size);
    start.insert(0, field_start(onnx::GraphProto::kInitializerFieldNumber, start.size() + extent.size));
    graph_size += start.size() + extent.size;
    pieces.emplace_back(std::move(start), extent);
  }
  write_file(path, [&](OutputFile& file) {
    file.write(serialize(model, path) + field_start(onnx::ModelProto::kGraphFieldNumber, graph_size) + structure);
    for (const auto& [start, extent] : pieces) {
      file.write(start);
      if (extent.file) file.copy_from(*extent.file, extent.offset, extent.size);
    }
  });
}

}  // namespace

void write_storage(const Storage& storage, const fs::path& path) {
  uint64_t size = storage.proto.ByteSizeLong();
  for (const onnx::TensorProto& tensor : storage.proto.graph().initializer()) {
    if (tensor.data_location() == onnx::TensorProto::EXTERNAL) size += storage.extents.at(tensor.name()).size;
  }
  if (size > largest_single_file) {
    write_with_second_file(storage, path);
  } else {
    write_single_file(storage, path);
  }
}

}  // namespace twinrun::graph
