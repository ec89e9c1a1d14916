#include "sequence/model_config.h"

#include <nlohmann/json.hpp>

#include "core/fail.h"
#include "core/json.h"
#include "core/text_file.h"
#include "model/folder.h"

namespace twinrun {
namespace {

std::optional<int64_t> first_integer(const Json& config, std::initializer_list<const char*> keys) {
  for (const char* key : keys) {
    if (config.contains(key) && config.at(key).is_number_unsigned()) return config.at(key).get<int64_t>();
  }
  return std::nullopt;
}

ModelConfig config_from(const std::string& text, const std::string& source) {
  const Json config = parse_json(text, source);
  if (!config.is_object()) return {};
  ModelConfig found{.vocabulary = first_integer(config, {"vocab_size"}),
                    .context = first_integer(config, {"max_target_positions", "max_position_embeddings"}),
                    .start_token = first_integer(config, {"decoder_start_token_id"}),
                    .image_token = first_integer(config, {"image_token_id", "image_token_index"}),
                    .pad_token = first_integer(config, {"pad_token_id"}).value_or(0),
                    .has_encoder = config.value("is_encoder_decoder", Json()) == true,
                    .json = text};
  if (const Json decoder = config.value(found.has_encoder ? "decoder" : "text_config", Json());
      decoder.is_object() && (found.has_encoder || found.image_token)) {
    if (!found.vocabulary) found.vocabulary = first_integer(decoder, {"vocab_size"});
    if (!found.context) found.context = first_integer(decoder, {"max_position_embeddings", "n_positions"});
    if (!found.start_token) found.start_token = first_integer(decoder, {"decoder_start_token_id"});
  }
  // T5 has n_positions too, but its positions are relative and have no end.
  if (!found.context && !found.has_encoder) found.context = first_integer(config, {"n_positions"});
  for (const Json& token : config.value("eos_token_id", Json())) {
    if (token.is_number_unsigned()) found.end_tokens.push_back(token.get<int64_t>());
  }
  const std::string classes = dump_json(config.value("architectures", Json()));
  found.names_its_class = classes.starts_with("[\"") && !config.contains("auto_map");
  for (const char* ending :
       {"ForCausalLM\"", "LMHeadModel\"", "ForConditionalGeneration\"", "MTModel\"", "EncoderDecoderModel\""})
    found.generates = found.generates || classes.find(ending) != classes.npos;
  return found;
}

// What onnxruntime-genai's builder writes in place of config.json.
ModelConfig genai_config(const fs::path& file) {
  const Json whole = parse_json(read_text(file), file.string());
  if (!whole.contains("model") || !whole.at("model").contains("decoder"))
    fail_input("{} has no model.decoder. Run onnxruntime-genai's builder again", file.string());
  const Json& model = whole.at("model");
  ModelConfig found = config_from(dump_json(model), file);
  found.context = first_integer(model, {"context_length"});
  found.head_size = first_integer(model.at("decoder"), {"head_size"});
  found.pads_right = found.generates = true;
  return found;
}

}  // namespace

ModelConfig read_model_config(const fs::path& model) {
  if (const auto folder = fs::is_directory(model) ? std::nullopt : folder_with(model, "genai_config.json"))
    return genai_config(*folder / "genai_config.json");
  const auto folder = folder_with(model, "config.json");
  return folder ? config_from(read_text(*folder / "config.json"), *folder / "config.json") : ModelConfig{};
}

ModelConfig model_config(const Runner& runner) {
  const auto& settings = runner.info().settings;
  if (fs::is_directory(runner.side().model) || !settings.contains("config"))
    return read_model_config(runner.side().place());
  ModelConfig config = config_from(settings.at("config"), runner.side().label);
  config.generates = true;
  return config;
}

}  // namespace twinrun
