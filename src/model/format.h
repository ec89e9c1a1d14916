// The table of model formats. It is the only place that knows a model by the name of its file.
#pragma once

#include <string>
#include <vector>

#include "core/file.h"
#include "twinrun/backend.h"

namespace twinrun {

enum class FormatKind {
  onnx,
  ort,
  pytorch,
  openvino_ir,
  tensorrt_engine,
  iree_module,
  litert,
  ncnn,
  executorch,
  gguf,
  keras,
  sklearn
};

struct ModelFormat {
  FormatKind kind;
  std::string name;                     // As results show it, and as Capabilities::own_format names it.
  std::vector<std::string> extensions;  // In lower case, with the usual one first.
  std::string backend;                  // The spec that runs it as the test side, unless the user names one.
  std::string reference_backend;        // The same for the reference.
  // Loading such a file can run its author's code, as with a pickle or a compiled module. A format is trusted only if
  // its row says so.
  bool holds_code = true;
  // The files that must lie beside the model, by their paths from its folder. Null if the format has none. `name` is
  // the model's own file name, which `file` may lack while it is being downloaded.
  std::vector<std::string> (*companions)(const fs::path& file, const fs::path& name) = nullptr;
};

const std::vector<ModelFormat>& model_formats();

const ModelFormat& format_of(FormatKind kind);
// Null if no format has the model's extension.
const ModelFormat* format_of(const fs::path& model);
bool has_format(const fs::path& model, FormatKind kind);
// Whether the model is of the format that a back end with these capabilities is made for.
bool is_own_format(const fs::path& model, const Capabilities& capabilities);

// Whether the path is a folder with a configuration and weights, as transformers saves a model. Its format is PyTorch.
bool is_transformers_folder(const fs::path& path);

// A model can be named as "file.py:function". This gives the file of such a name, and any other path unchanged.
fs::path model_file(const fs::path& model);

// The model's file, followed by its companion files.
std::vector<fs::path> model_files(const fs::path& model);

// The spec that a model gets when the user names no back end. Throws if its format is not known.
std::string default_backend(const fs::path& model, bool as_reference);

}  // namespace twinrun
