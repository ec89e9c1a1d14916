// Writes a model, copying its large weights from file to file.
#include <chrono>

#include <google/protobuf/io/coded_stream.h>
#include <google/protobuf/io/zero_copy_stream_impl_lite.h>
#include <google/protobuf/wire_format_lite.h>

#include "core/fail.h"
#include "graph/storage.h"

namespace twinrun::graph {
namespace {

constexpr uint64_t largest_index_list = 1 << 18;

// The tag and the length that start a length-delimited field.
std::string field_start(int number, uint64_t size) {
  using Wire = google::protobuf::internal::WireFormatLite;
  std::string bytes;
  {
    // The string has its final length only once the streams are destroyed.
    google::protobuf::io::StringOutputStream stream(&bytes);
    google::protobuf::io::CodedOutputStream output(&stream);
    Wire::WriteTag(number, Wire::WIRETYPE_LENGTH_DELIMITED, &output);
    output.WriteVarint64(size);
  }
  return bytes;
}

std::string serialize(const google::protobuf::MessageLite& message, const fs::path& path) {
  std::string bytes;
  if (!message.SerializeToString(&bytes)) fail_input("cannot write {}: its graph alone is over 2 GB", path.string());
  return bytes;
}

onnx::ModelProto with_weights_in(const Storage& storage, const std::string& location, const PlaceWeight& place) {
  onnx::ModelProto model = storage.proto;
  for (onnx::TensorProto& tensor : *model.mutable_graph()->mutable_initializer()) {
    if (tensor.data_location() != onnx::TensorProto::EXTERNAL) continue;
    const Extent& extent = storage.extents.at(tensor.name());
    // Shape inference cannot read external data, and a long list of sizes or indices may decide a shape.
    const bool is_index =
        tensor.data_type() == onnx::TensorProto::INT64 || tensor.data_type() == onnx::TensorProto::INT32;
    if (is_index && extent.size < largest_index_list) {
      tensor.clear_data_location();
      tensor.set_raw_data(extent.file->read(extent.offset, extent.size));
      continue;
    }
    const std::map<std::string, std::string> fields = {
        {"location", location}, {"offset", std::to_string(place(extent))}, {"length", std::to_string(extent.size)}};
    for (const auto& [key, value] : fields) {
      auto* entry = tensor.add_external_data();
      entry->set_key(key);
      entry->set_value(value);
    }
  }
  return model;
}

void write_single_file(const Storage& storage, const fs::path& path) {
  onnx::ModelProto model = storage.proto;
  const std::unique_ptr<onnx::GraphProto> graph(model.release_graph());
  graph->clear_initializer();
  const std::string structure = serialize(*graph, path);

  // For each initializer, the bytes that come before its raw data, and where that data is to be copied from.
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

void write_pair(const Storage& storage, const fs::path& path, const fs::path& second) {
  std::string structure;
  write_file(second, [&](OutputFile& file) {
    uint64_t end = 0;
    const auto append = [&](const Extent& extent) { return std::exchange(end, end + write_weight(extent, file)); };
    structure = serialize(with_weights_in(storage, second.filename(), append), path);
  });
  write_file(path, structure);
}

}  // namespace

uint64_t write_weight(const Extent& extent, OutputFile& file) {
  constexpr uint64_t page = 4096;
  const std::string padding((page - extent.size % page) % page, '\0');
  file.copy_from(*extent.file, extent.offset, extent.size);
  file.write(padding);
  return extent.size + padding.size();
}

void write_structure(const Storage& storage, const fs::path& path, const std::string& location,
                     const PlaceWeight& place) {
  write_file(path, serialize(with_weights_in(storage, location, place), path));
}

void write_with_second_file(const Storage& storage, const fs::path& path) {
  const fs::path second = path.string() + ".data";
  if (!fs::exists(path)) return write_pair(storage, path, second);
  // Two files cannot be replaced at once, and the old graph would load with the new weights. So the new model first
  // takes its place with weights of another name. Whenever this is killed, `path` is one whole model.
  const fs::path interim =
      fmt::format("{}.{:x}", second.string(), std::chrono::system_clock::now().time_since_epoch().count());
  write_pair(storage, path, interim);
  write_pair(storage, path, second);
  fs::remove(interim);
}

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
