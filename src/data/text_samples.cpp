#include "data/text_samples.h"

#include <algorithm>

#include "core/fail.h"
#include "core/text.h"
#include "data/prose.h"
#include "data/sample_files.h"
#include "data/sound_lists.h"

namespace twinrun {
namespace {

using Headings = std::vector<std::string>;

// GLUE's and SNLI's pairs. They are looked for first, since a pair's second heading may be a usual one for a text.
const std::vector<Headings> pair_headings = {{"sentence1", "sentence2"}, {"premise", "hypothesis"},
                                             {"question1", "question2"}, {"question", "sentence"},
                                             {"text", "text_pair"},      {"text1", "text2"}};
const Headings text_headings = {"text", "sentence", "prompt", "content", "review", "question", "document"};
const Headings text_label_headings = {"label", "labels", "class", "category", "target", "sentiment"};

[[noreturn]] void fail_headings(const fs::path& path, const std::optional<HeadedTable>& table, const Headings& usual,
                                std::string_view advice) {
  const std::vector<Line> lines = read_lines(path);
  if (lines.empty()) fail_input("{} is empty; a row for each sample was expected", path.string());
  fail_input("{} is headed {}, and one of {} was expected. {}", path.string(),
             quoted_list(table ? table->header : Headings{shortened(lines.front().text, 80)}), quoted_list(usual),
             advice);
}

std::string_view column_advice(const TextSource& source) {
  return source.of_prompts
             ? "Head the column of the prompts so, or give a .txt file with one on each line"
             : "Name the column with --set 'text_column: NAME', or give a .txt file with a text on each line";
}

std::vector<size_t> text_columns_of(const HeadedTable& table, const TextSource& source) {
  const auto is_there = [&](const Headings& pair) { return table.column(pair[0]) && table.column(pair[1]); };
  const auto pair = source.of_prompts ? pair_headings.end() : std::ranges::find_if(pair_headings, is_there);
  const Headings names = !source.text_columns.empty()  ? source.text_columns
                         : pair != pair_headings.end() ? *pair
                                                       : Headings{""};
  std::vector<size_t> columns;
  for (const std::string& name : names) {
    const auto column = chosen_column(table, name, text_headings, source.data);
    if (!column) fail_headings(source.data, table, text_headings, column_advice(source));
    columns.push_back(*column);
  }
  return columns;
}

TextSamples texts_in_table(const HeadedTable& table, const TextSource& source) {
  TextSamples found;
  for (const Row& row : table.rows) found.samples.push_back({fmt::format("line {}", row.line)});
  const auto fill = [&](size_t column, const std::function<void(TextSample&, std::string&)>& put) {
    for (size_t i = 0; std::string& cell : prose_column(table, column, source.data)) put(found.samples[i++], cell);
  };
  const std::vector<size_t> columns = text_columns_of(table, source);
  for (const size_t column : columns)
    fill(column, [](TextSample& sample, std::string& cell) { sample.texts.push_back(cell); });
  if (source.of_prompts) {
    // Each line of JSON may have its prompt under either key.
    const bool is_fallback = table.column("text").has_value();
    if (const auto other = table.column("prompt"); other && other != columns.front())
      fill(*other, [&](TextSample& sample, std::string& cell) {
        if (!is_fallback || sample.texts[0].empty()) sample.texts[0] = cell;
      });
    return found;
  }
  const auto is_passed_over = [&](const std::string& heading) {
    return table.column(heading) && std::ranges::count(columns, table.column(heading)) == 0;
  };
  if (source.text_columns.empty() && std::ranges::any_of(text_headings, is_passed_over))
    found.notes.push_back(fmt::format("The texts are those under '{}'. `text_column` names another column.",
                                      table.header[columns.front()]));
  const auto label = source.labels.empty() ? chosen_column(table, source.label_column, text_label_headings, source.data)
                                           : std::nullopt;
  found.has_labels = label.has_value();
  // Only a classifier reads the labels, and refuses those that are no class.
  for (size_t i = 0; label && i < table.rows.size(); ++i)
    found.samples[i].label = HeadedTable::cell(table.rows[i], *label);
  return found;
}

// Excel saves a table with tabs as .txt. Any other such file is lines, even if one of them looks like a heading.
bool starts_with_tabs(const fs::path& path) {
  const std::vector<Line> lines = read_lines(path);
  return !lines.empty() && lines.front().text.find('\t') != std::string::npos;
}

std::optional<HeadedTable> table_of_samples(const TextSource& source) {
  if (!is_table_file(source.data) && !starts_with_tabs(source.data)) return std::nullopt;
  HeaderSigns signs{source.text_columns.empty() ? text_headings : source.text_columns};
  if (source.text_columns.empty()) {
    for (const Headings& pair : pair_headings) signs.headings.push_back(pair[0]);
    std::ranges::copy(sound_headings(), std::back_inserter(signs.headings));
  }
  return read_headed_table(source.data, signs);
}

TextSamples samples_in_table(const TextSource& source, const std::optional<HeadedTable>& table) {
  if (source.is_sound.value_or(source.text_columns.empty() && lists_sounds(source.data, table)))
    return read_sounds(source);
  if (!table || table->header.empty())
    fail_headings(source.data, table, source.text_columns.empty() ? text_headings : source.text_columns,
                  column_advice(source));
  return texts_in_table(*table, source);
}

void add_listed_labels(TextSamples& found, const TextSource& source) {
  std::vector<std::string> labels;
  if (is_table_file(source.labels)) {
    const Headings headings = source.label_column.empty() ? text_label_headings : Headings{source.label_column};
    const auto table = read_headed_table(source.labels, {headings});
    const auto column = table ? table->column_among(headings) : std::nullopt;
    if (!column) fail_headings(source.labels, table, headings, "Name the column with `label_column`");
    labels = prose_column(*table, *column, source.labels);
  } else {
    for (const Line& line : read_prose_lines(source.labels)) labels.emplace_back(trimmed(line.text));
  }
  if (labels.size() != found.samples.size())
    fail_input("{} has {}, and {} has {}. Give one label for each text, in their order", source.data.string(),
               counted(found.samples.size(), "text"), source.labels.string(), counted(labels.size(), "label"));
  for (size_t i = 0; i < labels.size(); ++i) found.samples[i].label = labels[i];
  found.has_labels = true;
}

}  // namespace

TextSamples read_text_samples(const TextSource& source) {
  const bool is_media = fs::is_directory(source.data) || is_sound(source.data);
  if (is_media && source.is_sound == false)
    fail_input("the task takes one file of texts, as lines, CSV or JSON Lines, and {} is none", source.data.string());
  if (is_media || (source.is_sound == true && !is_table_file(source.data))) return read_sounds(source);
  TextSamples found;
  if (const auto table = table_of_samples(source); table || is_table_file(source.data)) {
    found = samples_in_table(source, table);
  } else {
    for (const Line& line : read_prose_lines(source.data))
      found.samples.push_back({fmt::format("line {}", line.number), {line.text}});
  }
  if (!found.is_sound && !source.labels.empty()) add_listed_labels(found, source);
  return found;
}

}  // namespace twinrun
