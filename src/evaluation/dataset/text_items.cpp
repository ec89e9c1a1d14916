#include "evaluation/dataset/text_items.h"

#include <algorithm>

#include "core/fail.h"
#include "core/text.h"
#include "data/sample_files.h"
#include "data/sound_lists.h"

namespace twinrun {
namespace {

void drop_empty_texts(Dataset& dataset) {
  const auto is_empty = [](const Item& item) { return !item.texts.empty() && trimmed(item.texts.front()).empty(); };
  const auto first = std::ranges::find_if(dataset.items, is_empty);
  if (first == dataset.items.end()) return;
  const std::string name = first->name;
  dataset.notes.push_back(fmt::format("{} without a text: left out. The first is {}.",
                                      counted(std::erase_if(dataset.items, is_empty), "row"), name));
}

}  // namespace

bool has_text_or_sound(const Recipe& recipe) {
  if (recipe.task) return takes_text_or_sound(*recipe.task);
  if (!recipe.preprocess_function.empty() || recipe.frames || recipe.clip_set) return false;
  if (fs::is_directory(recipe.data)) return is_sound_folder(recipe.data);
  return is_table_file(recipe.data) || is_sound(recipe.data) || extension_of(recipe.data) == ".txt";
}

Dataset open_text_or_sound(const Recipe& recipe) {
  const auto is_speech = recipe.task ? std::optional(recipe.task == Task::speech) : std::nullopt;
  TextSamples found =
      read_text_samples({recipe.data, recipe.labels, recipe.text_columns, recipe.label_column, is_speech});
  Dataset dataset{.task = found.is_sound ? Task::speech : recipe.task.value_or(Task::language_model),
                  .has_labels = found.has_labels,
                  .notes = found.notes};
  for (auto& [name, texts, label, sound] : found.samples)
    dataset.items.push_back({.name = name, .texts = std::move(texts), .label_text = label, .sound = sound});
  drop_empty_texts(dataset);
  if (dataset.items.empty())
    fail_input("{} gives no sample{}; {} was expected", recipe.data.string(),
               recipe.labels.empty() ? "" : " with " + recipe.labels.string(),
               found.is_sound ? "a recording" : "a text on each line or row");
  dataset.items.resize(std::min(dataset.items.size(), recipe.limit));
  return dataset;
}

}  // namespace twinrun
