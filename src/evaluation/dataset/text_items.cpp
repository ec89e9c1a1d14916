#include "evaluation/dataset/text_items.h"

#include <algorithm>
#include <set>

#include "core/fail.h"
#include "core/text.h"
#include "formats/picture.h"
#include "formats/text_table.h"

namespace twinrun {
namespace {

using Headings = std::vector<std::string>;

// GLUE's and SNLI's pairs. They are looked for first, since a pair's second heading may be a usual one for a text.
const std::vector<Headings> pair_headings = {{"sentence1", "sentence2"}, {"premise", "hypothesis"},
                                             {"question1", "question2"}, {"question", "sentence"},
                                             {"text", "text_pair"},      {"text1", "text2"}};
const Headings text_headings = {"text", "sentence", "prompt", "content", "review", "question", "document"};
const Headings text_label_headings = {"label", "labels", "class", "category", "target", "sentiment"};
const Headings sound_headings = {"file_name", "audio_filepath", "audio", "path",
                                 "file",      "filename",       "wav",   "wav_filename"};
const Headings transcript_headings = {"transcription", "transcript", "text", "sentence"};

bool is_wav_path(const fs::path& path) { return extension_of(path) == ".wav"; }

bool is_wav_folder(const fs::path& path) {
  return fs::is_directory(path) && !files_in(path, {".wav"}).empty() && files_in(path, picture_extensions()).empty();
}

std::optional<size_t> chosen_column(const TextTable& table, const std::string& chosen, const Headings& usual,
                                    const fs::path& path) {
  const auto column = table.column(chosen.empty() ? usual : Headings{chosen});
  if (!column && !chosen.empty())
    fail_input("{} has no column '{}'; it has {}", path.string(), chosen, quoted_list(table.header));
  return column;
}

// A list may leave out the extension, as LibriSpeech's and Kaldi's do.
void add_recording(Dataset& dataset, const fs::path& folder, const std::string& name, std::string transcript) {
  const bool lacks_extension = !is_wav_path(name) && !fs::exists(folder / name);
  dataset.items.push_back(
      {.name = name, .label_text = std::move(transcript), .sound = folder / (lacks_extension ? name + ".wav" : name)});
}

void add_recordings(Dataset& dataset, const TextTable& table, const fs::path& path, const fs::path& folder,
                    const Recipe& recipe) {
  const size_t sound = *table.column(sound_headings);
  const auto transcript = chosen_column(table, recipe.label_column, transcript_headings, path);
  dataset.has_labels = transcript.has_value();
  if (!transcript && path == recipe.labels)
    fail_input("{} is headed {}, and one of {} was expected for the transcripts. Name theirs with `label_column`",
               path.string(), quoted_list(table.header), quoted_list(transcript_headings));
  for (const Row& row : table.rows)
    add_recording(dataset, folder, row.cells[sound], transcript ? row.cells[*transcript] : "");
}

void open_recordings(const Recipe& recipe, Dataset& dataset) {
  const bool is_folder = fs::is_directory(recipe.data);
  const fs::path folder = is_folder ? recipe.data : recipe.data.parent_path();
  fs::path list = recipe.labels;
  // This is where the datasets library looks for the transcripts of a folder.
  for (const char* name : {"metadata.csv", "metadata.jsonl"}) {
    if (list.empty() && is_folder && fs::exists(folder / name)) list = folder / name;
  }
  if (is_text_table(list)) {
    add_recordings(dataset, read_text_table(list, sound_headings, "Head the column of the WAV files so"), list, folder,
                   recipe);
  } else if (!list.empty()) {
    dataset.has_labels = true;
    for (const Line& line : read_lines(list)) {
      require_utf8(line.text, list, line.number);
      const size_t gap = std::min(line.text.find_first_of(" \t|"), line.text.size());
      add_recording(dataset, folder, line.text.substr(0, gap), line.text.substr(std::min(gap + 1, line.text.size())));
    }
  } else {
    for (const fs::path& file : is_folder ? files_in(folder, {".wav"}) : std::vector{recipe.data})
      add_recording(dataset, folder, file.filename(), "");
  }
  if (list.empty()) return;
  if (!is_folder)
    std::erase_if(dataset.items, [&](const Item& item) { return item.sound.filename() != recipe.data.filename(); });
  std::set<fs::path> listed;
  for (const Item& item : dataset.items) listed.insert(item.sound.lexically_normal());
  const auto is_unlisted = [&](const fs::path& file) { return !listed.contains(file.lexically_normal()); };
  if (const auto others = is_folder ? std::ranges::count_if(files_in(folder, {".wav"}), is_unlisted) : 0; others > 0)
    dataset.notes.push_back(fmt::format("{} in {} without a transcript: left out.",
                                        counted(static_cast<size_t>(others), "file"), folder.string()));
}

void add_texts(Dataset& dataset, const TextTable& table, const Recipe& recipe) {
  const auto is_there = [&](const Headings& pair) { return table.column({pair[0]}) && table.column({pair[1]}); };
  const auto pair = std::ranges::find_if(pair_headings, is_there);
  const Headings names = !recipe.text_columns.empty()  ? recipe.text_columns
                         : pair != pair_headings.end() ? *pair
                                                       : Headings{""};
  std::vector<size_t> columns;
  for (const std::string& name : names) {
    const auto column = chosen_column(table, name, text_headings, recipe.data);
    if (!column)
      fail_input("{} is headed {}, and one of {} was expected. Name the column with --set 'text_column: NAME'",
                 recipe.data.string(), quoted_list(table.header), quoted_list(text_headings));
    columns.push_back(*column);
  }
  const auto label = chosen_column(table, recipe.label_column, text_label_headings, recipe.data);
  dataset.has_labels = label.has_value();
  for (const Row& row : table.rows) {
    Item& item = dataset.items.emplace_back(fmt::format("line {}", row.line));
    for (const size_t column : columns) item.texts.push_back(row.cells[column]);
    if (label) item.label_text = row.cells[*label];
  }
}

void add_listed_labels(Dataset& dataset, const Recipe& recipe) {
  std::vector<std::string> labels;
  if (is_text_table(recipe.labels)) {
    const Headings headings = recipe.label_column.empty() ? text_label_headings : Headings{recipe.label_column};
    const TextTable table = read_text_table(recipe.labels, headings, "Name the column with `label_column`");
    for (const Row& row : table.rows) labels.push_back(row.cells[*table.column(headings)]);
  } else {
    for (const Line& line : read_lines(recipe.labels)) labels.emplace_back(trimmed(line.text));
  }
  if (labels.size() != dataset.items.size())
    fail_input("{} has {}, and {} has {}. Give one label for each text, in their order", recipe.data.string(),
               counted(dataset.items.size(), "text"), recipe.labels.string(), counted(labels.size(), "label"));
  for (size_t i = 0; i < labels.size(); ++i) dataset.items[i].label_text = labels[i];
  dataset.has_labels = true;
}

void open_table_of_samples(const Recipe& recipe, Dataset& dataset) {
  Headings headings = recipe.text_columns.empty() ? text_headings : recipe.text_columns;
  if (recipe.text_columns.empty()) {
    for (const Headings& pair : pair_headings) headings.push_back(pair[0]);
    headings.insert(headings.end(), sound_headings.begin(), sound_headings.end());
  }
  const TextTable table = read_text_table(recipe.data, headings, "Name the column with --set 'text_column: NAME'");
  const auto sound = table.column(sound_headings);
  const auto names_wav = [&](const Row& row) { return is_wav_path(row.cells[*sound]); };
  if (recipe.task ? recipe.task != Task::speech : !sound || std::ranges::none_of(table.rows, names_wav))
    return add_texts(dataset, table, recipe);
  if (!sound || !recipe.labels.empty())
    fail_input(
        "a table of recordings has their files under one of {}, and their transcripts beside them. Mend {}, or "
        "give their folder as --data and the table as --labels",
        quoted_list(sound_headings), recipe.data.string());
  dataset.task = Task::speech;
  add_recordings(dataset, table, recipe.data, recipe.data.parent_path(), recipe);
}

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
  if (fs::is_directory(recipe.data)) return is_wav_folder(recipe.data);
  return is_text_table(recipe.data) || is_wav_path(recipe.data) || extension_of(recipe.data) == ".txt";
}

Dataset open_text_or_sound(const Recipe& recipe) {
  Dataset dataset{.task = recipe.task.value_or(Task::language_model)};
  if (fs::is_directory(recipe.data) || is_wav_path(recipe.data)) {
    if (recipe.task.value_or(Task::speech) != Task::speech)
      fail_input("{} takes one file of texts, as lines, CSV or JSON Lines, and {} is none",
                 task_names[static_cast<size_t>(dataset.task)], recipe.data.string());
    dataset.task = Task::speech;
    open_recordings(recipe, dataset);
  } else if (is_text_table(recipe.data)) {
    open_table_of_samples(recipe, dataset);
  } else if (dataset.task == Task::speech) {
    fail_input("speech takes WAV files, a folder of them or a table that lists them, and {} is none",
               recipe.data.string());
  } else {
    for (const Line& line : read_lines(recipe.data)) {
      require_utf8(line.text, recipe.data, line.number);
      dataset.items.push_back({.name = fmt::format("line {}", line.number), .texts = {line.text}});
    }
  }
  if (dataset.task != Task::speech && !recipe.labels.empty()) add_listed_labels(dataset, recipe);
  drop_empty_texts(dataset);
  if (dataset.items.empty())
    fail_input("{} gives no sample{}; {} was expected", recipe.data.string(),
               recipe.labels.empty() ? "" : " with " + recipe.labels.string(),
               dataset.task == Task::speech ? "a WAV file" : "a text on each line or row");
  dataset.items.resize(std::min(dataset.items.size(), recipe.limit));
  return dataset;
}

}  // namespace twinrun
