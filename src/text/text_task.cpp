#include "text/text_task.h"

#include <algorithm>

#include <nlohmann/json.hpp>

#include "core/arrays.h"
#include "core/fail.h"
#include "core/json.h"
#include "core/text.h"
#include "core/text_file.h"
#include "evaluation/dataset/text_labels.h"
#include "model/folder.h"
#include "sequence/shipped_files.h"
#include "sequence/state.h"

namespace twinrun {
namespace {

// The logits of a longer window would take gigabytes.
constexpr size_t usual_window = 1024;

Task task_of_models(const std::vector<ModelOnBackend>& sides, const ModelConfig& config, bool has_labels) {
  if (std::ranges::any_of(sides, gives_only_embeddings)) return Task::embedding;
  const Json classes = parse_json(config.json, "config.json").value("architectures", Json());
  const std::string name =
      classes.is_array() && !classes.empty() && classes[0].is_string() ? classes[0].get<std::string>() : "";
  if (name.ends_with("ForSequenceClassification") || (name.empty() && has_labels)) return Task::text_classification;
  if (config.generates && !config.has_encoder) return Task::language_model;
  if (name.ends_with("Model") && !config.generates) return Task::embedding;
  fail_input(
      "{} {}, so its task is not known. Give --task language_model, text_classification or embedding if it is one of "
      "those",
      sides.front().model.string(), name.empty() ? "has no config.json that names its architecture" : "is a " + name);
}

std::vector<std::string> class_names_in(const ModelConfig& config) {
  const Json labels = parse_json(config.json, "config.json").value("id2label", Json());
  std::vector<std::string> names;
  while (labels.contains(std::to_string(names.size()))) {
    const Json& name = labels.at(std::to_string(names.size()));
    names.push_back(name.is_string() ? name.get<std::string>() : dump_json(name));
  }
  return names;
}

}  // namespace

std::optional<size_t> fixed_size(const std::vector<Port>& ports, const std::string& input, size_t axis) {
  const auto port = std::ranges::find(ports, input, &Port::name);
  if (port == ports.end() || !port->axes || port->axes->size() <= axis || (*port->axes)[axis].size <= 0)
    return std::nullopt;
  return static_cast<size_t>((*port->axes)[axis].size);
}

TextTask::TextTask(Plan plan, const std::vector<ModelOnBackend>& sides, const Settings& settings)
    : plan_(std::move(plan)) {
  for (const ModelOnBackend& side : sides) places_.push_back(side.place());
  const std::string tokenizer = require_tokenizer(places_, settings);
  places_.emplace_back(tokenizer);
  const auto configured = std::ranges::find_if(
      places_, [](const fs::path& place) { return folder_with(place, "config.json").has_value(); });
  if (configured != places_.end()) config_ = read_model_config(*configured);
  Dataset& dataset = plan_.dataset;
  if (!plan_.recipe.task && dataset.task != Task::speech)
    dataset.task = task_of_models(sides, config_, dataset.has_labels);
  check_keys();
  settle_length(sides);
  settle_text_task(plan_, task(), class_names_in(config_));
  codec_ = std::make_unique<TextCodec>(tokenizer, settings, sides);
  if (task() == Task::embedding) {
    const auto folder = folder_beside("modules.json");
    head_.emplace(plan_.recipe.pooling, folder ? folder : folder_beside("1_Pooling/config.json"), *codec_);
  }
  for (const ModelOnBackend& side : sides) open_own_files(side, settings);
}

void TextTask::open_own_files(const ModelOnBackend& side, const Settings& settings) {
  const fs::path& model = side.model;
  const auto own_folder = [&](ShippedPart part, const std::optional<fs::path>& usual) {
    const auto folder = folder_of(part, side.place());
    return folder && usual && !have_same_files(part, *usual, *folder) ? folder : std::nullopt;
  };
  // --tokenizer holds for every side.
  auto folder = settings.tokenizer.empty() ? own_folder(ShippedPart::tokenizer, places_.back()) : std::nullopt;
  if (task() == Task::speech && settings.tokenizer.empty()) {
    const bool has_both = folder_of(ShippedPart::tokenizer, model) && folder_of(ShippedPart::processor, model);
    folder = !has_both ? std::nullopt : folder ? folder : own_folder(ShippedPart::processor, places_.back());
  }
  if (folder) own_codecs_[model] = std::make_unique<TextCodec>(*folder, settings, std::span(&side, 1));
  const auto first = std::ranges::find_if(
      places_, [](const fs::path& place) { return folder_of(ShippedPart::pooling, place).has_value(); });
  if (!head_ || first == places_.end()) return;
  if (const auto own = own_folder(ShippedPart::pooling, folder_of(ShippedPart::pooling, *first)))
    own_heads_.try_emplace(model, plan_.recipe.pooling, own, codec(model));
}

const EmbeddingHead& TextTask::head(const fs::path& model) const {
  return own_heads_.contains(model) ? own_heads_.at(model) : head_.value();
}

TextCodec& TextTask::codec(const fs::path& model) const {
  return own_codecs_.contains(model) ? *own_codecs_.at(model) : *codec_;
}

void TextTask::check_keys() const {
  const Recipe& recipe = plan_.recipe;
  const auto refuse_if = [&](bool is_unused, const char* what) {
    if (is_unused)
      fail_input("the task is {}, which takes no {}. Take that out, or give another --task",
                 task_names[static_cast<size_t>(task())], what);
  };
  const bool is_unlabelled = task() == Task::language_model || task() == Task::embedding;
  refuse_if(is_unlabelled && (!recipe.labels.empty() || !recipe.label_column.empty()), "labels");
  refuse_if(recipe.pooling && task() != Task::embedding, "`pooling`");
  refuse_if(!recipe.language.empty() && task() != Task::speech, "`language`");
  refuse_if(task() == Task::speech && (recipe.max_tokens || !recipe.text_columns.empty()),
            "`max_tokens` or `text_column`");
  refuse_if(!recipe.decoding.output.empty() && (task() == Task::language_model || task() == Task::speech), "`decode`");
  if (task() == Task::language_model && plan_.dataset.items.front().texts.size() > 1)
    fail_input("{} has pairs of texts, and a language model reads one. Name its column with --set 'text_column: NAME'",
               recipe.data.string());
}

void TextTask::settle_length(const std::vector<ModelOnBackend>& sides) {
  if (config_.context > 0) most_tokens_ = static_cast<size_t>(*config_.context);
  for (const ModelOnBackend& side : sides)
    most_tokens_ = std::min(most_tokens_, fixed_size(declared_ports(side).inputs, "input_ids", 1).value_or(SIZE_MAX));
  const std::optional<size_t> asked = plan_.recipe.max_tokens;
  if (asked > most_tokens_) fail_input("`max_tokens` is {}, and the model takes {}. Lower it", *asked, most_tokens_);
  size_t usual = task() == Task::language_model ? usual_window : SIZE_MAX;
  // sentence-transformers cuts a text where its training did.
  if (const auto text = task() == Task::embedding ? text_beside("sentence_bert_config.json") : std::nullopt) {
    const Json stated = parse_json(*text, "sentence_bert_config.json");
    if (stated.contains("max_seq_length") && stated.at("max_seq_length").is_number_unsigned())
      usual = stated.at("max_seq_length").get<size_t>();
  }
  most_tokens_ = asked.value_or(std::min(most_tokens_, usual));
}

std::optional<fs::path> TextTask::folder_beside(const std::string& name) const {
  for (const fs::path& place : places_) {
    if (auto folder = folder_with(place, name)) return folder;
  }
  return std::nullopt;
}

std::optional<std::string> TextTask::text_beside(const std::string& name) const {
  const auto folder = folder_beside(name);
  return folder ? std::optional(read_text(*folder / name)) : std::nullopt;
}

std::vector<fs::path> TextTask::files() const {
  std::vector<fs::path> found = head_ ? head_->files() : std::vector<fs::path>();
  for (const char* name : {"config.json", "generation_config.json", "sentence_bert_config.json"}) {
    if (const auto folder = folder_beside(name)) found.push_back(*folder / name);
  }
  std::ranges::copy(tokenizer_files(places_.back()), std::back_inserter(found));
  for (const fs::path& place : places_) {
    if (has_own_files(place)) std::ranges::copy(shipped_files(place), std::back_inserter(found));
    for (const auto& part : {encoder_beside(place), later_decoder_beside(place)}) {
      if (part) std::ranges::copy(model_files(*part), std::back_inserter(found));
    }
  }
  return found;
}

EncodedItem TextTask::encode_text(const Item& item, const fs::path& model) const {
  const auto second = item.texts.size() > 1 ? std::optional(item.texts[1]) : std::nullopt;
  std::vector<std::string> texts = item.texts;
  if (head_) texts.front().insert(0, head(model).prompt());
  const Tensors whole = codec(model).encode(texts.front(), second);
  const auto tokens = at(whole, "input_ids").values<int64_t>();
  if (!tokens.empty() && config_.vocabulary && std::ranges::max(tokens) >= *config_.vocabulary)
    fail_input("{} has the token {}, and the model knows {}. Name its own tokenizer with --tokenizer", item.name,
               std::ranges::max(tokens), *config_.vocabulary);
  // A language model predicts no text's first token.
  if (tokens.size() < (task() == Task::language_model ? 2 : 1))
    return {.problem = item.name + " has too few tokens to score"};
  if (task() != Task::language_model) {
    const Tensors cut = codec(model).encode_within(texts, most_tokens_);
    return {{Piece{cut}}, at(cut, "input_ids").size() < tokens.size() ? "too long for one run: cut at the end" : ""};
  }
  EncodedItem encoded;
  for (size_t start = 0; start + 1 < tokens.size(); start += most_tokens_) {
    const auto window = tokens.subspan(start, std::min(most_tokens_ + 1, tokens.size() - start));
    encoded.pieces.push_back(
        {.tokens = {window.begin(), window.end() - 1}, .next_tokens = {window.begin() + 1, window.end()}});
  }
  if (encoded.pieces.size() > 1)
    encoded.warning = fmt::format("too long for one run: read in windows of {} tokens", most_tokens_);
  return encoded;
}

EncodedItem TextTask::encode(size_t index, const fs::path& model) const {
  const Item& item = plan_.dataset.items[index];
  if (task() != Task::speech) return encode_text(item, model);
  try {
    return {{Piece{codec(model).features(fs::absolute(item.sound))}}};
  } catch (const Error& error) {
    if (!plan_.skip_bad || error.failure().kind != ErrorKind::input) throw;
    return {.problem = error.what()};
  }
}

}  // namespace twinrun
