// A model as protobuf messages, with its large weights left in files. Only source files in graph/ include this header.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <set>

#include <onnx/onnx_pb.h>

#include "graph/model.h"

namespace twinrun::graph {

// Where an initializer's bytes lie.
struct Extent {
  std::shared_ptr<const InputFile> file;
  uint64_t offset = 0;
  uint64_t size = 0;
};

struct Storage {
  onnx::ModelProto proto;  // Large initializers are marked external here, and have no data.
  std::map<std::string, Extent> extents;
  std::vector<fs::path> files;
};

Storage read_storage(const fs::path& path);
void write_storage(const Storage& storage, const fs::path& path);
// The large weights go to a file beside the model, whose name is the model's and ".data".
void write_with_second_file(const Storage& storage, const fs::path& path);
// Copies a weight and pads it to whole pages, because runtimes can map a weight that starts on a page. Returns the
// padded size.
uint64_t write_weight(const Extent& extent, OutputFile& file);
// Gives the offset of a weight in a file of weights.
using PlaceWeight = std::function<uint64_t(const Extent&)>;
// Writes only the model file. Its large weights refer to the file `location` beside it, at the offsets that `place`
// gives.
void write_structure(const Storage& storage, const fs::path& path, const std::string& location,
                     const PlaceWeight& place);

// Calls `visit` on the graphs in a node's attributes.
void for_each_subgraph(const onnx::NodeProto& node, const std::function<void(const onnx::GraphProto&)>& visit);
void for_each_subgraph(onnx::NodeProto& node, const std::function<void(onnx::GraphProto&)>& visit);

// Adds the names of all tensors and nodes, those of subgraphs too.
void collect_names(const onnx::GraphProto& graph, std::set<std::string>& names);
// Adds and returns a name that is not among them yet.
std::string reserve_name(const std::string& stem, std::set<std::string>& names);

Node read_node(const onnx::NodeProto& proto);
// Records the name and the place that read_node() gives to a node which is taken out of a body.
void set_origin(onnx::NodeProto& proto, const std::string& name, const std::string& place);
Port read_port(const onnx::ValueInfoProto& proto);
void write_port(const Port& port, onnx::ValueInfoProto& proto);
// Also adds a graph input if the IR version is below 4, which requires one for every initializer.
void add_initializer(onnx::ModelProto& model, const onnx::TensorProto& tensor);

}  // namespace twinrun::graph
