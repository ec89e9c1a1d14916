#include "data/sound_lists.h"

#include <algorithm>
#include <set>

#include "core/fail.h"
#include "core/text.h"
#include "data/prose.h"
#include "data/sample_files.h"
#include "formats/picture.h"

namespace twinrun {
namespace {

const std::vector<std::string> transcript_headings = {"transcription", "transcript",      "text",
                                                      "sentence",      "normalized_text", "text_normalized"};

fs::path folder_of_list(const fs::path& list) { return list.has_parent_path() ? list.parent_path() : "."; }

// Lines without a header, each a recording's name and then its words. Bars and tabs separate columns. So do commas or
// semicolons in a CSV file; in any other they are punctuation, and the name ends at the first space.
std::vector<Row> plain_list_rows(const fs::path& list) {
  std::vector<Line> lines = read_prose_lines(list);
  std::optional<char> separator = take_declared_separator(lines);
  for (const char each : std::string_view(is_table_file(list) ? "|\t;," : "|\t")) {
    const auto has_it = [&](const Line& line) { return line.text.find(each) != std::string::npos; };
    if (!separator && 2 * std::ranges::count_if(lines, has_it) > std::ssize(lines)) separator = each;
  }
  std::vector<Row> rows;
  for (const auto& [number, text] : lines) {
    const size_t gap = std::min(text.find_first_of(" \t"), text.size());
    rows.push_back(without_empty_end(separator
                                         ? CsvRows(text, *separator, number).next()
                                         : Row{number, {text.substr(0, gap), std::string(trimmed(text.substr(gap)))}}));
  }
  std::erase_if(rows, [](const Row& row) { return row.cells.empty(); });
  return rows;
}

// Whether two columns are one text in two spellings, as LJSpeech has it as printed and with its numbers spelt out.
bool are_two_spellings(const std::vector<Row>& rows, size_t first, size_t second) {
  const auto words_of = [](const std::string& text) { return split(lowercase(text), " ,.;:!?\"()-"); };
  size_t all = 0;
  size_t shared = 0;
  for (const Row& row : rows) {
    const std::vector<std::string> later = words_of(HeadedTable::cell(row, second));
    for (const std::string& word : words_of(HeadedTable::cell(row, first))) {
      all += word.empty() ? 0 : 1;
      shared += !word.empty() && std::ranges::count(later, word) > 0 ? 1 : 0;
    }
  }
  return 2 * shared >= all;
}

// The columns that may hold a row's transcript, of which the last that is filled counts.
std::vector<size_t> transcript_columns(const std::vector<Row>& rows, const fs::path& list, const std::string& chosen) {
  size_t width = 0;
  for (const Row& row : rows) width = std::max(width, row.cells.size());
  if (!chosen.empty()) {
    const int64_t number = parse_integer(chosen).value_or(0);
    if (number < 2 || std::cmp_greater(number, width))
      fail_input("`label_column` is '{}', and {} has no header, so it takes a number from 2 to {}", chosen,
                 list.string(), width);
    return {static_cast<size_t>(number - 1)};
  }
  std::vector<size_t> columns;
  for (size_t column = 1; column < width; ++column) {
    // A speaker's number or a duration.
    const auto is_number = [&](const Row& row) { return number_in(HeadedTable::cell(row, column)).has_value(); };
    if (width == 2 || !std::ranges::all_of(rows, is_number)) columns.push_back(column);
  }
  if (columns.size() > 2 || (columns.size() == 2 && !are_two_spellings(rows, columns[0], columns[1])) ||
      (columns.empty() && width > 1))
    fail_input(
        "{} has {} and no header, and more than one may hold the transcripts. Give its number with --set "
        "'label_column: N', or put quotes around a text that holds the separator",
        list.string(), counted(width, "column"));
  return columns;
}

// Gathers the recordings of one folder from lists.
class SoundList {
 public:
  SoundList(const fs::path& folder, const TextSource& source) : files_(folder, is_sound), source_(source) {}

  void add_list(const fs::path& list) {
    const auto table =
        read_headed_table(list, {sound_headings(), [](const std::string& cell) { return is_sound(cell); }});
    if (const auto sounds = table ? table->column_among(sound_headings()) : std::nullopt)
      return add_table(*table, *sounds, list);
    const std::vector<Row> rows =
        extension_of(list).find("json") == std::string::npos ? plain_list_rows(list) : std::vector<Row>();
    if (rows.empty() && (!table || table->header.empty()))
      fail_input("{} is empty; a row for each recording was expected", list.string());
    const std::vector<std::string> first = rows.empty() ? table->header : rows.front().cells;
    if (is_table_file(list) && (rows.empty() || (!is_sound(first.front()) && !files_.find(first.front()))))
      fail_input(
          "{} starts with {}, and a recording's name or one of the headings {} was expected. Head the column of the "
          "recordings so",
          list.string(), quoted_list(first), quoted_list(sound_headings()));
    const std::vector<size_t> columns = transcript_columns(rows, list, source_.label_column);
    if (columns.empty() && list == source_.labels && !rows.empty())
      fail_input("{} has no transcripts. Each line is a recording's name, and then its words", list.string());
    found_.has_labels = !columns.empty();
    for (const Row& row : rows) {
      std::string transcript;
      for (const size_t column : columns) transcript = column < row.cells.size() ? row.cells[column] : transcript;
      add(row.cells.front(), transcript, list);
    }
  }

  // Also gives the lists that lie among them: where the datasets library and LJSpeech have one, or LibriSpeech's.
  std::vector<std::string> all_files(std::vector<fs::path>& lists) const {
    std::vector<std::string> others;
    std::vector<std::string> names = files_.under("", others);
    std::ranges::sort(names, natural_less);
    std::ranges::sort(others);
    for (const std::string& name : others) {
      if ((lists.empty() && (name == "metadata.csv" || name == "metadata.jsonl")) || name.ends_with(".trans.txt"))
        lists.push_back(files_.folder() / name);
    }
    return names;
  }

  void add(const std::string& name, const std::string& transcript, const fs::path& list) {
    const fs::path file = (files_.folder() / files_.find(name).value_or(name)).lexically_normal();
    const auto [first, is_new] = transcripts_.try_emplace(file, transcript);
    if (!is_new && first->second != transcript)
      fail_input("{} lists {} twice, with different transcripts. A recording is heard whole, so cut it into its pieces",
                 list.string(), name);
    if (is_new) found_.samples.push_back({.name = name, .label = transcript, .sound = file});
    repeated_ += is_new ? 0 : 1;
  }

  TextSamples finish(const std::vector<std::string>& all) {
    const auto is_unlisted = [&](const std::string& name) {
      return !transcripts_.contains((files_.folder() / name).lexically_normal());
    };
    if (const auto others = static_cast<size_t>(std::ranges::count_if(all, is_unlisted)); others > 0)
      found_.notes.push_back(
          fmt::format("{} in {} without a transcript: left out.", counted(others, "file"), files_.folder().string()));
    if (repeated_ > 0)
      found_.notes.push_back(
          fmt::format("Left out, as a sample that is listed twice counts once: {}.", counted(repeated_, "line")));
    return std::move(found_);
  }

 private:
  void add_table(const HeadedTable& table, size_t sounds, const fs::path& list) {
    const auto column = chosen_column(table, source_.label_column, transcript_headings, list);
    if (!column && list == source_.labels)
      fail_input("{} is headed {}, and one of {} was expected for the transcripts. Name theirs with `label_column`",
                 list.string(), quoted_list(table.header), quoted_list(transcript_headings));
    found_.has_labels = column.has_value();
    const std::vector<std::string> names = prose_column(table, sounds, list);
    const auto transcripts = column ? prose_column(table, *column, list) : std::vector<std::string>(names.size());
    for (size_t i = 0; i < names.size(); ++i) {
      if (names[i].empty())
        fail_input("{}:{} names no recording under '{}'", list.string(), table.rows[i].line, table.header[sounds]);
      // NeMo's manifests name a part of a recording so.
      if (const auto offset = table.column("offset");
          offset && number_in(HeadedTable::cell(table.rows[i], *offset)) > 0)
        fail_input("{}:{} has an offset, and a recording is heard whole. Cut it into its pieces", list.string(),
                   table.rows[i].line);
      add(names[i], transcripts[i], list);
    }
  }

  SampleFiles files_;
  const TextSource& source_;
  TextSamples found_{.is_sound = true};
  std::map<fs::path, std::string> transcripts_;
  size_t repeated_ = 0;
};

}  // namespace

const std::vector<std::string>& sound_headings() {
  static const std::vector<std::string> headings = {"file_name", "audio_filepath", "audio", "path",
                                                    "file",      "filename",       "wav",   "wav_filename"};
  return headings;
}

bool is_sound_folder(const fs::path& folder) {
  // The uppermost files decide, so that pictures of spectra in a subfolder do not, and ImageNet is not walked whole.
  std::error_code unreadable;
  std::vector<fs::path> open = {folder};
  std::set<fs::path> seen;
  while (!open.empty()) {
    const fs::path each = std::move(open.back());
    open.pop_back();
    if (!seen.insert(resolved(each)).second) continue;
    bool has_sound = false;
    for (const auto& entry : fs::directory_iterator(each, unreadable)) {
      if (entry.path().filename().native().starts_with('.')) continue;
      if (is_picture(entry.path()) || is_video(entry.path())) return false;
      has_sound = has_sound || is_sound(entry.path());
      if (entry.is_directory(unreadable)) open.push_back(entry.path());
    }
    if (has_sound) return true;
  }
  return false;
}

bool lists_sounds(const fs::path& file, const std::optional<HeadedTable>& table) {
  const SampleFiles files(folder_of_list(file), is_sound);
  // An id is looked for only where collections keep their recordings, since the table may lie in a home folder.
  const auto names_sound = [&](const std::string& name) {
    return is_sound(name) ||
           std::ranges::any_of(std::array{"", "wavs/", "wav/", "clips/", "audio/"}, [&](const char* inner) {
             return files.exactly(inner + name + ".wav") || files.exactly(inner + name + ".flac") ||
                    files.exactly(inner + name + ".mp3");
           });
  };
  if (const auto column = table ? table->column_among(sound_headings()) : std::nullopt)
    return !table->rows.empty() && names_sound(HeadedTable::cell(table->rows.front(), *column));
  const std::vector<Line> lines = read_lines(file);
  return !lines.empty() && names_sound(lines.front().text.substr(0, lines.front().text.find_first_of("|\t;,")));
}

TextSamples read_sounds(const TextSource& source) {
  const fs::path& data = source.data;
  const bool is_folder = fs::is_directory(data);
  const bool is_list = !is_folder && !is_sound(data);
  if (is_list && !source.labels.empty())
    fail_input(
        "{} lists recordings, and their transcripts belong beside them. Or give their folder as --data, and the list "
        "as --labels",
        data.string());
  SoundList sounds(is_folder ? data : folder_of_list(data), source);
  std::vector<fs::path> lists;
  const std::vector<std::string> all = is_folder ? sounds.all_files(lists) : std::vector<std::string>();
  if (is_list || !source.labels.empty()) lists = {is_list ? data : source.labels};
  if (source.of_prompts && !is_list) lists.clear();
  for (const fs::path& list : lists) sounds.add_list(list);
  if (lists.empty()) {
    for (const std::string& name : is_folder ? all : std::vector{data.filename().string()}) sounds.add(name, "", data);
  }
  TextSamples found = sounds.finish(all);
  if (!is_folder && !is_list)
    std::erase_if(found.samples, [&](const TextSample& each) { return resolved(each.sound) != resolved(data); });
  return found;
}

}  // namespace twinrun
