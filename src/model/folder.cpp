#include "model/folder.h"

#include <algorithm>
#include <regex>

#include "core/fail.h"
#include "core/text.h"
#include "core/text_file.h"
#include "model/foreign_formats.h"
#include "runtime/registry.h"

namespace twinrun {
namespace {

std::optional<fs::path> main_file_of(const fs::path& folder, FormatKind kind) {
  if (kind == FormatKind::pytorch) return is_transformers_folder(folder) ? std::optional(folder) : std::nullopt;
  const std::vector<fs::path> files = files_in(folder, format_of(kind).extensions);
  for (const char* stem : {"decoder_model_merged", "decoder_model", "model", "openvino_decoder_model",
                           "openvino_language_model", "openvino_model"}) {
    const auto found = std::ranges::find_if(files, [&](const fs::path& file) { return file.stem() == stem; });
    if (found != files.end()) return *found;
  }
  // The other files may all be parts of the first, as those of a split GGUF model are.
  if (files.size() == 1 || (kind == FormatKind::gguf && !files.empty() && model_files(files.front()) == files))
    return files.front();
  return kind == FormatKind::onnx && fs::is_directory(folder / "onnx") ? main_file_of(folder / "onnx", kind)
                                                                       : std::nullopt;
}

// A quantized part has a suffix, as in decoder_model_merged_int8.onnx. Its partner may have that too, or none.
std::optional<fs::path> part_beside(const fs::path& decoder, const std::string& part) {
  static const std::regex pattern("(.*)(?:decoder|language)_model(?:_merged)?(.*)");
  const std::string stem = decoder.stem();
  std::smatch match;
  if (!std::regex_match(stem, match, pattern)) return std::nullopt;
  for (const std::string& suffix : {match.str(2), std::string()}) {
    fs::path file =
        decoder.parent_path() / fmt::format("{}{}{}{}", match.str(1), part, suffix, decoder.extension().string());
    if (fs::is_regular_file(file)) return file;
  }
  return std::nullopt;
}

}  // namespace

fs::path main_file(const fs::path& folder, const std::vector<FormatKind>& wanted) {
  const fs::path without_slash = folder.has_filename() ? folder : folder.parent_path();
  std::vector<std::string> kinds;
  std::vector<std::string> models;
  for (const FormatKind kind : wanted) {
    if (const auto found = main_file_of(without_slash, kind)) return *found;
    kinds.push_back(format_of(kind).name);
    for (const fs::path& file : files_in(folder, format_of(kind).extensions)) models.push_back(file.filename());
  }
  if (models.empty()) refuse_foreign_format(folder);
  if (!models.empty())
    fail_input("the folder {} holds {}. Name the file that is meant", folder.string(), quoted_list(models));
  fail_input("the folder {} holds no model in {}. Give a folder as transformers or optimum saves it, or a file",
             folder.string(), join(kinds, " or "));
}

std::optional<fs::path> encoder_beside(const fs::path& decoder) { return part_beside(decoder, "encoder_model"); }

std::optional<fs::path> later_decoder_beside(const fs::path& decoder) {
  return part_beside(decoder, "decoder_with_past_model");
}

std::optional<fs::path> embedder_beside(const fs::path& decoder) {
  const auto found = part_beside(decoder, "embed_tokens");
  return found ? found : part_beside(decoder, "text_embeddings_model");
}

std::optional<fs::path> vision_encoder_beside(const fs::path& decoder) {
  const auto found = part_beside(decoder, "vision_encoder");
  return found ? found : part_beside(decoder, "vision_embeddings_model");
}

std::vector<fs::path> parts_beside(const fs::path& decoder) {
  std::vector<fs::path> parts;
  for (const auto beside : {encoder_beside, later_decoder_beside, embedder_beside, vision_encoder_beside}) {
    if (const auto part = beside(decoder)) parts.push_back(*part);
  }
  return parts;
}

std::vector<fs::path> variants_of(const fs::path& model) {
  std::vector<fs::path> variants = {model};
  if (fs::is_directory(model)) return variants;
  for (const fs::path& file : files_in(model.parent_path(), {extension_of(model)})) {
    if (file.stem().native().starts_with(model.stem().native() + "_")) variants.push_back(file);
  }
  return variants;
}

std::optional<fs::path> folder_with(const fs::path& model, const std::string& name) {
  std::error_code no_path;
  if (!fs::exists(model_file(model), no_path)) return std::nullopt;
  fs::path own = fs::is_directory(model) ? model : fs::absolute(model_file(model)).parent_path();
  if (fs::exists(own / name)) return own;
  if (own.filename() == "onnx" && fs::exists(own.parent_path() / name)) return own.parent_path();
  return std::nullopt;
}

bool is_hub_folder(const std::string& source) {
  static const std::regex pattern(
      "hf://(?:models/)?(?!datasets/|spaces/|models/)[\\w.-]+/[\\w.-]+(?:@[\\w.%-]+)?(?:/|(?:/[\\w-][\\w.-]*)+/)?");
  return std::regex_match(source, pattern);
}

fs::path fetch_hub_folder(const std::string& source, const std::vector<FormatKind>& wanted, const Settings& settings) {
  LoadRequest request{.model = "hub", .overrides = {{"source", source}}};
  for (const FormatKind kind : wanted) request.overrides.emplace_back("format", format_of(kind).name);
  if (settings.offline) request.overrides.emplace_back("offline", "on");
  if (settings.allow_code) request.overrides.emplace_back("allow_code", "on");
  if (settings.progress) settings.progress("Fetching " + source, 0, 0);
  return make_helper(Helper::hub, settings.timeout_s)->load(request)->info().settings.at("folder");
}

}  // namespace twinrun
