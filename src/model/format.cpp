#include "model/format.h"

#include <algorithm>
#include <regex>
#include <set>

#include <nlohmann/json.hpp>

#include "core/fail.h"
#include "core/json.h"
#include "core/text.h"
#include "core/text_file.h"
#include "graph/model.h"
#include "model/foreign_formats.h"
#include "runtime/built_ins.h"

namespace twinrun {
namespace {

// The files that transformers reads the weights from, which need not exist. It takes the first of these kinds.
std::vector<fs::path> transformers_weights(const fs::path& folder) {
  for (const std::string name : {"model.safetensors", "pytorch_model.bin"}) {
    if (fs::exists(folder / name)) return {folder / name};
    const fs::path index = folder / (name + ".index.json");
    if (!fs::exists(index)) continue;
    const Json stated = parse_json(read_text(index), index.string());
    std::set<fs::path> shards;
    for (const Json& shard : stated.contains("weight_map") ? stated.at("weight_map") : Json()) {
      if (shard.is_string()) shards.insert(folder / shard.get<std::string>());
    }
    return {shards.begin(), shards.end()};
  }
  return files_in(folder, {".safetensors"});
}

// Only some programs keep their weights outside. The worker, which can tell, looks under the same two names.
std::vector<std::string> executorch_data_file(const fs::path& file, const fs::path& name) {
  for (const fs::path& data : {fs::path(name).replace_extension(".ptd"), fs::path("_default_external_constant.ptd")}) {
    if (fs::exists(file.parent_path() / data)) return {data};
  }
  return {};
}

std::vector<std::string> bin_file_beside(const fs::path&, const fs::path& name) {
  return {fs::path(name).replace_extension(".bin")};
}

// The first file of a split model names all the others, as model-00001-of-00003.gguf does.
std::vector<std::string> later_splits(const fs::path&, const fs::path& name) {
  static const std::regex pattern(R"((.*)-00001-of-(\d{5})\.gguf)");
  std::vector<std::string> splits;
  std::smatch match;
  for (int i = 2; std::regex_match(name.native(), match, pattern) && i <= std::stoi(match.str(2)); ++i)
    splits.push_back(fmt::format("{}-{:05}-of-{}.gguf", match.str(1), i, match.str(2)));
  return splits;
}

}  // namespace

bool is_transformers_folder(const fs::path& path) {
  std::error_code no_path;
  return fs::is_regular_file(path / "config.json", no_path) && !transformers_weights(path).empty();
}

const std::vector<ModelFormat>& model_formats() {
  static const std::vector<ModelFormat> table = {
      {.kind = FormatKind::onnx,
       .name = "ONNX",
       .extensions = {".onnx"},
       .backend = usual_runtime_spec,
       .reference_backend = plain_runtime_spec,
       .holds_code = false,
       .companions = [](const fs::path& file, const fs::path&) { return graph::weight_files(file); }},
      {.kind = FormatKind::ort,
       .name = "ORT",
       .extensions = {".ort"},
       .backend = usual_runtime_spec,
       .reference_backend = plain_runtime_spec,
       .holds_code = false},
      {.kind = FormatKind::pytorch,
       .name = "PyTorch",
       .extensions = {".pt2", ".pt", ".pth", ".ts", ".torchscript", ".py"},
       .backend = "torch",
       .reference_backend = "torch"},
      {.kind = FormatKind::openvino_ir,
       .name = "OpenVINO IR",
       .extensions = {".xml"},
       .backend = "openvino",
       .reference_backend = "openvino",
       .holds_code = false,
       .companions = bin_file_beside},
      {.kind = FormatKind::tensorrt_engine,
       .name = "TensorRT engine",
       .extensions = {".engine", ".trt", ".plan"},
       .backend = "tensorrt",
       .reference_backend = "tensorrt"},
      {.kind = FormatKind::iree_module,
       .name = "IREE module",
       .extensions = {".vmfb"},
       .backend = "iree",
       .reference_backend = "iree"},
      {.kind = FormatKind::litert,
       .name = "LiteRT",
       .extensions = {".tflite", ".lite"},
       .backend = "litert",
       .reference_backend = "litert:opt=basic",
       .holds_code = false},
      {.kind = FormatKind::ncnn,
       .name = "ncnn",
       .extensions = {".param"},
       .backend = "ncnn",
       .reference_backend = "ncnn:opt=none",
       .holds_code = false,
       .companions = bin_file_beside},
      {.kind = FormatKind::executorch,
       .name = "ExecuTorch",
       .extensions = {".pte"},
       .backend = "executorch",
       .reference_backend = "executorch",
       .holds_code = false,
       .companions = executorch_data_file},
      {.kind = FormatKind::gguf,
       .name = "GGUF",
       .extensions = {".gguf"},
       .backend = "llamacpp",
       .reference_backend = "llamacpp",
       .holds_code = false,
       .companions = later_splits},
      {.kind = FormatKind::keras,
       .name = "Keras",
       .extensions = {".keras", ".h5"},
       .backend = "keras",
       .reference_backend = "keras"},
      {.kind = FormatKind::sklearn,
       .name = "scikit-learn",
       .extensions = {".pkl", ".pickle", ".joblib"},
       .backend = "sklearn",
       .reference_backend = "sklearn"},
  };
  return table;
}

fs::path model_file(const fs::path& model) {
  const std::string name = model.filename();
  const size_t at = name.rfind(".py:");
  return at == name.npos ? model : model.parent_path() / name.substr(0, at + 3);
}

const ModelFormat& format_of(FormatKind kind) { return *std::ranges::find(model_formats(), kind, &ModelFormat::kind); }

const ModelFormat* format_of(const fs::path& model) {
  if (is_transformers_folder(model)) return &format_of(FormatKind::pytorch);
  const std::string extension = extension_of(model_file(model));
  for (const ModelFormat& format : model_formats()) {
    if (std::ranges::count(format.extensions, extension) > 0) return &format;
  }
  return nullptr;
}

bool has_format(const fs::path& model, FormatKind kind) {
  const ModelFormat* format = format_of(model);
  return format != nullptr && format->kind == kind;
}

bool is_own_format(const fs::path& model, const Capabilities& capabilities) {
  const ModelFormat* format = format_of(model);
  return format != nullptr && format->name == capabilities.own_format;
}

std::vector<fs::path> model_files(const fs::path& model) {
  if (is_transformers_folder(model)) {
    std::vector<fs::path> files = transformers_weights(model);
    files.push_back(model / "config.json");
    return files;
  }
  std::vector<fs::path> files = {model_file(model)};
  const ModelFormat* format = format_of(model);
  if (format == nullptr || format->companions == nullptr) return files;
  for (const std::string& name : format->companions(model, model.filename()))
    files.push_back(model.parent_path() / name);
  return files;
}

std::string default_backend(const fs::path& model, bool as_reference) {
  if (const ModelFormat* format = format_of(model)) return as_reference ? format->reference_backend : format->backend;
  refuse_foreign_format(model);
  std::vector<std::string> kinds;
  for (const ModelFormat& format : model_formats()) kinds.push_back(format.extensions.front());
  fail_input(
      "no back end is known for {}: the kinds are {} and file.py:function. The ways in for any other are:\n"
      "  - name a back end that reads it, with --ref, --test or --on; twinrun backends lists them\n"
      "  - install or write a Python package that adds one, by an entry point of the group twinrun.backends\n"
      "  - have any program run it: --test 'exec:PROGRAM {{inputs}} {{outputs}}'\n"
      "  - give twinrun.compare() in Python a callable that runs it\n"
      "  - dump each side's tensors into a folder, and align them: twinrun diff --layers FOLDER FOLDER",
      model.string(), join(kinds, ", "));
}

}  // namespace twinrun
