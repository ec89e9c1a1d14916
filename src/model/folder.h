// Models that are folders, as transformers, optimum and optimum-intel write them. The only place that knows their
// files.
#pragma once

#include <optional>

#include "model/format.h"
#include "twinrun/jobs.h"

namespace twinrun {

// The file that stands for the model in the first of these formats that the folder has: the decoder of an
// encoder-decoder, and the folder itself for PyTorch. Throws if there is none.
fs::path main_file(const fs::path& folder, const std::vector<FormatKind>& wanted);

// The other files of the model whose main file this is, if they lie beside it.
std::optional<fs::path> encoder_beside(const fs::path& decoder);
// Some exports have one decoder for the first step, and this one for all later steps.
std::optional<fs::path> later_decoder_beside(const fs::path& decoder);
// A decoder that reads pictures too takes embeddings. One part makes those of the tokens, and one those of the
// pictures.
std::optional<fs::path> embedder_beside(const fs::path& decoder);
std::optional<fs::path> vision_encoder_beside(const fs::path& decoder);
// All of those that are there.
std::vector<fs::path> parts_beside(const fs::path& decoder);
// The model, and the other forms of it in its folder, such as model_fp16.onnx beside model.onnx.
std::vector<fs::path> variants_of(const fs::path& model);

// The folder with a file of this name that belongs to the model: its own, or the one above a folder named "onnx".
std::optional<fs::path> folder_with(const fs::path& model, const std::string& name);

// Whether the source is hf://org/repo, or a folder in a repository, which ends in a slash.
bool is_hub_folder(const std::string& source);
// Downloads what the first of these formats needs, into Hugging Face's own cache. With none, only the tokenizer.
fs::path fetch_hub_folder(const std::string& source, const std::vector<FormatKind>& wanted, const Settings& settings);

}  // namespace twinrun
