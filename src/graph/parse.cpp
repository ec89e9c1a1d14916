#include "graph/parse.h"

#include <onnx/defs/parser.h>

#include "core/fail.h"
#include "graph/storage.h"

namespace twinrun::graph {

Model parse_graph(const std::string& text) {
  Storage storage;
  const std::string whole = R"(<ir_version: 8, opset_import: ["" : 14]> main )" + text;
  const auto status = onnx::OnnxParser::Parse(storage.proto, whole.c_str());
  if (!status.IsOK()) fail_input("cannot read a graph: {}", status.ErrorMessage());
  return Model(std::move(storage));
}

}  // namespace twinrun::graph
