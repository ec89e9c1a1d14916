// A model as protobuf holds it. Only this layer's source files include this header.
#pragma once

#include <functional>
#include <map>
#include <memory>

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

// Calls `visit` on the graphs in a node's attributes.
void for_each_body(const onnx::NodeProto& node, const std::function<void(const onnx::GraphProto&)>& visit);
void for_each_body(onnx::NodeProto& node, const std::function<void(onnx::GraphProto&)>& visit);

Node read_node(const onnx::NodeProto& proto);
Port read_port(const onnx::ValueInfoProto& proto);
void write_port(const Port& port, onnx::ValueInfoProto& proto);
// Before IR version 4 an initializer must be a graph input too.
void add_initializer(onnx::ModelProto& model, const onnx::TensorProto& tensor);

}  // namespace twinrun::graph
