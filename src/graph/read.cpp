// Reads a model's structure and skips its large weights, so that opening one costs milliseconds and no memory.
#include <set>

#include <google/protobuf/io/coded_stream.h>
#include <google/protobuf/wire_format_lite.h>

#include "core/fail.h"
#include "core/onnx_types.h"
#include "core/text.h"
#include "graph/storage.h"

namespace twinrun::graph {
namespace {

// Initializers with fewer bytes than this are read into memory, because shape inference needs shapes, axes and scales.
constexpr uint64_t smallest_extent = 1024;
// A field starts with at most two varints, each of at most ten bytes.
constexpr uint64_t longest_field_header = 20;

[[noreturn]] void fail_not_onnx(const InputFile& file) {
  fail_input("{} ({}) is not a whole ONNX model: it is cut short, or another kind of file. Export or copy it again",
             file.path().string(), bytes_text(file.size()));
}

struct FieldHeader {
  uint32_t tag = 0;
  uint64_t size = 0;          // The bytes of the tag, and of the length or the number that follows it.
  uint64_t payload_size = 0;  // Zero unless the field is length-delimited.
};

// CodedInputStream counts bytes in an int. It is given only the start of each field, so a file may be of any size.
FieldHeader read_field_header(const InputFile& file, uint64_t offset, uint64_t end) {
  using Wire = google::protobuf::internal::WireFormatLite;
  const std::string bytes = file.read(offset, std::min(end - offset, longest_field_header));
  google::protobuf::io::CodedInputStream input(reinterpret_cast<const uint8_t*>(bytes.data()),
                                               static_cast<int>(bytes.size()));
  FieldHeader header{.tag = input.ReadTag()};
  const Wire::WireType type = Wire::GetTagWireType(header.tag);
  // ONNX does not use protobuf's groups.
  if (Wire::GetTagFieldNumber(header.tag) == 0 || type == Wire::WIRETYPE_START_GROUP) fail_not_onnx(file);
  const bool is_valid = type == Wire::WIRETYPE_LENGTH_DELIMITED ? input.ReadVarint64(&header.payload_size)
                                                                : Wire::SkipField(&input, header.tag);
  header.size = static_cast<uint64_t>(input.CurrentPosition());
  if (!is_valid || header.payload_size > end - offset - header.size) fail_not_onnx(file);
  return header;
}

// Returns the bytes of a protobuf message without its length-delimited fields of number `wanted`. Those are not read;
// the places of their payloads are appended to `found`.
std::string split_fields(const Extent& message, int wanted, std::vector<Extent>& found) {
  using Wire = google::protobuf::internal::WireFormatLite;
  const uint64_t end = message.offset + message.size;
  std::string kept;
  for (uint64_t at = message.offset; at < end;) {
    const FieldHeader field = read_field_header(*message.file, at, end);
    if (field.tag == Wire::MakeTag(wanted, Wire::WIRETYPE_LENGTH_DELIMITED)) {
      found.push_back({message.file, at + field.size, field.payload_size});
    } else {
      kept += message.file->read(at, field.size + field.payload_size);
    }
    at += field.size + field.payload_size;
  }
  return kept;
}

std::string bytes_of(const Extent& extent) { return extent.file->read(extent.offset, extent.size); }

// Reads one model file, and finds the bytes of its weights.
class Reader {
 public:
  // If `locations` is given, the files of external weights are only listed in it, and need not exist.
  explicit Reader(const fs::path& path, std::set<std::string>* locations = nullptr)
      : file_(std::make_shared<InputFile>(path)), locations_(locations) {
    storage_.files = {path};
  }

  Storage read() {
    std::vector<Extent> graphs;
    merge(split_fields({file_, 0, file_->size()}, onnx::ModelProto::kGraphFieldNumber, graphs), storage_.proto);
    if (graphs.empty() || !storage_.proto.has_ir_version()) fail_not_onnx(*file_);
    onnx::GraphProto& graph = *storage_.proto.mutable_graph();
    for (const Extent& part : graphs) {
      std::vector<Extent> initializers;
      merge(split_fields(part, onnx::GraphProto::kInitializerFieldNumber, initializers), graph);
      for (const Extent& initializer : initializers) read_initializer(initializer, *graph.add_initializer());
    }
    for (onnx::NodeProto& node : *graph.mutable_node()) embed_external_data(node);
    for (onnx::FunctionProto& function : *storage_.proto.mutable_functions()) {
      for (onnx::NodeProto& node : *function.mutable_node()) embed_external_data(node);
    }
    return std::move(storage_);
  }

 private:
  void merge(const std::string& bytes, google::protobuf::MessageLite& message) const {
    if (!message.MergeFromString(bytes)) fail_not_onnx(*file_);
  }

  void read_initializer(const Extent& place, onnx::TensorProto& tensor) {
    std::vector<Extent> data;
    const bool small = place.size < smallest_extent;
    merge(small ? bytes_of(place) : split_fields(place, onnx::TensorProto::kRawDataFieldNumber, data), tensor);
    if (tensor.data_location() == onnx::TensorProto::EXTERNAL) data = {take_external(tensor)};
    if (data.empty()) return;
    if (data.back().size < smallest_extent) {
      tensor.set_raw_data(bytes_of(data.back()));
    } else {
      tensor.set_data_location(onnx::TensorProto::EXTERNAL);
      storage_.extents[tensor.name()] = data.back();
    }
  }

  // External tensors in attributes and subgraphs are read into memory. They are rarely large, and a cut can then copy
  // them with their node.
  void embed_external_data(onnx::NodeProto& node) {
    const auto embed = [&](onnx::TensorProto& tensor) {
      if (tensor.data_location() == onnx::TensorProto::EXTERNAL) tensor.set_raw_data(bytes_of(take_external(tensor)));
    };
    for (onnx::AttributeProto& attribute : *node.mutable_attribute()) {
      if (attribute.has_t()) embed(*attribute.mutable_t());
    }
    for_each_subgraph(node, [&](onnx::GraphProto& subgraph) {
      for (onnx::TensorProto& tensor : *subgraph.mutable_initializer()) embed(tensor);
      for (onnx::NodeProto& inner : *subgraph.mutable_node()) embed_external_data(inner);
    });
  }

  std::shared_ptr<const InputFile> open_beside(const std::string& location) {
    const fs::path relative = fs::path(location).lexically_normal();
    if (relative.empty() || relative.is_absolute() || *relative.begin() == "..") {
      fail_input("{} names '{}' for its weights, which is outside its folder. Save the weights beside the model",
                 file_->path().string(), location);
    }
    if (locations_ != nullptr) {
      locations_->insert(relative);
      return file_;
    }
    auto& file = beside_[relative];
    if (!file) {
      const fs::path path = file_->path().parent_path() / relative;
      if (!fs::exists(path)) {
        fail_input("{} keeps its weights in {}, which is missing. Copy it along with the model", file_->path().string(),
                   path.string());
      }
      file = std::make_shared<InputFile>(path);
      storage_.files.push_back(path);
    }
    return file;
  }

  Extent take_external(onnx::TensorProto& tensor) {
    std::map<std::string, std::string> fields;
    for (const auto& entry : tensor.external_data()) fields[entry.key()] = entry.value();
    const auto number = [&](const std::string& key, uint64_t otherwise) {
      if (!fields.contains(key)) return otherwise;
      const auto value = parse_integer(fields[key]);
      if (!value || *value < 0)
        fail_input("weight '{}' of {} has {} '{}'", tensor.name(), file_->path().string(), key, fields[key]);
      return static_cast<uint64_t>(*value);
    };
    Extent extent{.file = open_beside(fields["location"]), .offset = number("offset", 0)};
    if (locations_ != nullptr) return {.file = file_};
    const auto dtype = from_onnx_type(tensor.data_type());
    const Shape shape(tensor.dims().begin(), tensor.dims().end());
    extent.size =
        number("length", dtype ? element_count(shape) * item_size(*dtype) : extent.file->size() - extent.offset);
    extent.file->require(extent.offset, extent.size);
    tensor.clear_external_data();
    tensor.clear_data_location();
    return extent;
  }

  std::shared_ptr<const InputFile> file_;
  std::set<std::string>* locations_;
  std::map<fs::path, std::shared_ptr<const InputFile>> beside_;
  Storage storage_;
};

}  // namespace

Storage read_storage(const fs::path& path) { return Reader(path).read(); }

std::vector<std::string> weight_files(const fs::path& model) {
  std::set<std::string> locations;
  Reader(model, &locations).read();
  return {locations.begin(), locations.end()};
}

}  // namespace twinrun::graph
