#include "text/text_task.h"

#include <algorithm>

#include <nlohmann/json.hpp>

#include "core/arrays.h"
#include "core/fail.h"
#include "core/json.h"
#include "core/text.h"
#include "core/text_file.h"
#include "model/folder.h"
#include "sequence/state.h"
#include "text/class_labels.h"

namespace twinrun {
namespace {

// The logits of a longer window would take gigabytes.
constexpr size_t usual_window = 1024;

// An export for features keeps the configuration of the model with its head, so the outputs decide first.
bool gives_only_embeddings(const ModelOnBackend& side) {
  const std::vector<std::string> names = names_of(declared_ports(side).outputs);
  const auto has = [&](const char* name) { return std::ranges::count(names, name) > 0; };
  return !has("logits") &&
         std::ranges::any_of(std::array{"last_hidden_state", "sentence_embedding", "text_embeds"}, has);
}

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
  for (const ModelOnBackend& side : sides) places_.push_back(side.model);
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
  if (task() == Task::text_classification) number_labels(plan_, class_names_in(config_));
  if (task() == Task::embedding) settle_pooling();
  // A text is its own label for a language model.
  if (task() == Task::language_model || task() == Task::embedding) dataset.has_labels = task() == Task::language_model;
  codec_ = std::make_unique<TextCodec>(tokenizer, settings);
  if (task() != Task::speech) return;
  for (Item& item : dataset.items) item.label_text = codec_->plain_words(item.label_text);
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
  most_tokens_ = asked.value_or(task() == Task::language_model ? std::min(most_tokens_, usual_window) : most_tokens_);
}

// sentence-transformers keeps its choice in a file of its own.
void TextTask::settle_pooling() {
  const Json stated = parse_json(text_beside("1_Pooling/config.json").value_or("{}"), "1_Pooling/config.json");
  const auto is_on = [&](const char* key) { return stated.contains(key) && stated.at(key) == true; };
  pooling_ = plan_.recipe.pooling.value_or(is_on("pooling_mode_cls_token")   ? Pooling::first
                                           : is_on("pooling_mode_lasttoken") ? Pooling::last
                                                                             : Pooling::mean);
}

std::optional<std::string> TextTask::text_beside(const std::string& name) const {
  for (const fs::path& place : places_) {
    if (const auto folder = folder_with(place, name)) return read_text(*folder / name);
  }
  return std::nullopt;
}

EncodedItem TextTask::encode_text(const Item& item) const {
  const auto second = item.texts.size() > 1 ? std::optional(item.texts[1]) : std::nullopt;
  const Tensors whole = codec_->encode(item.texts.front(), second);
  const auto tokens = at(whole, "input_ids").values<int64_t>();
  if (!tokens.empty() && config_.vocabulary && std::ranges::max(tokens) >= *config_.vocabulary)
    fail_input("{} has the token {}, and the model knows {}. Name its own tokenizer with --tokenizer", item.name,
               std::ranges::max(tokens), *config_.vocabulary);
  if (tokens.empty()) return {};
  if (task() != Task::language_model) {
    const Tensors cut = codec_->encode_within(item.texts, most_tokens_);
    return {{Piece{cut}}, at(cut, "input_ids").size() < tokens.size()};
  }
  EncodedItem encoded;
  for (size_t start = 0; start + 1 < tokens.size(); start += most_tokens_) {
    const auto window = tokens.subspan(start, std::min(most_tokens_ + 1, tokens.size() - start));
    encoded.pieces.push_back(
        {.tokens = {window.begin(), window.end() - 1}, .next_tokens = {window.begin() + 1, window.end()}});
  }
  encoded.is_too_long = encoded.pieces.size() > 1;
  return encoded;
}

EncodedItem TextTask::encode(size_t index) const {
  const Item& item = plan_.dataset.items[index];
  if (task() != Task::speech) return encode_text(item);
  try {
    return {{Piece{codec_->features(fs::absolute(item.sound))}}};
  } catch (const Error& error) {
    if (!plan_.skip_bad || error.failure().kind != ErrorKind::input) throw;
    return {.problem = error.what()};
  }
}

std::unique_ptr<Tally> TextTask::make_tally(double max_drop) const {
  switch (task()) {
    case Task::language_model: return tally_tokens(plan_);
    case Task::embedding: return tally_embeddings(plan_, max_drop);
    case Task::speech: return tally_words(plan_);
    default: return tally_classes(plan_);
  }
}

}  // namespace twinrun
