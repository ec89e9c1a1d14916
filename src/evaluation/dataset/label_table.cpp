#include "evaluation/dataset/label_table.h"

#include <algorithm>
#include <cmath>
#include <regex>
#include <set>

#include "core/fail.h"
#include "core/text.h"
#include "formats/headed_table.h"
#include "formats/picture.h"

namespace twinrun {
namespace {

using LabelRows = std::vector<std::vector<int64_t>>;

// Some listed files may be absent, so this many rows are looked at to find the column of paths.
constexpr size_t rows_searched_for_paths = 200;

constexpr std::array split_headings = {"split", "subset", "usage"};

// What spreadsheets and pandas write for a missing value.
bool is_missing(const std::string& cell) {
  return cell.starts_with('#') || std::ranges::count(std::array{"NA", "N/A", "<NA>", "NULL"}, cell) > 0;
}

bool heads_classes(const std::string& word) {
  static const std::regex names("(labels?|class(es)?|categor(y|ies)|targets?)([ _]?(id|idx|index|name))?|y",
                                std::regex::icase);
  return std::regex_match(word, names);
}

bool heads_one_of_several_classes(const std::string& word) {
  static const std::regex names("(label|class|category|target|tag)[ _]?[0-9]+", std::regex::icase);
  return std::regex_match(word, names);
}

std::optional<int64_t> mark_in(const std::string& cell) {
  const auto number = class_in(lowercase(cell), {"false", "true"});
  return number == 0 || number == 1 ? number : std::nullopt;
}

// Labels are no prose, so a table of them may have comments anywhere, and each cell is a name or a number.
void make_plain(HeadedTable& table, const std::function<bool(const std::string&)>& is_sample) {
  const auto plain = [](std::string& cell) { cell = plain_value(std::string(trimmed(with_plain_spaces(cell)))); };
  std::ranges::for_each(table.header, plain);
  for (Row& row : table.rows) std::ranges::for_each(row.cells, plain);
  std::erase_if(table.rows, [&](const Row& row) {
    return row.cells.empty() || (row.cells[0].starts_with('#') && std::ranges::none_of(row.cells, is_sample));
  });
}

class LabelTable {
 public:
  LabelTable(const Recipe& recipe, HeadedTable table, const SampleFiles* files, Dataset& dataset)
      : recipe_(recipe), table_(std::move(table)), files_(files), dataset_(dataset) {}

  std::optional<std::vector<Item>> read() {
    const auto paths = files_ != nullptr ? path_column() : std::nullopt;
    if (files_ != nullptr && !paths) return std::nullopt;
    for (size_t column = 0; column < table_.header.size(); ++column) {
      const bool is_split = std::ranges::count(split_headings, lowercase(table_.header[column])) > 0;
      if (column != paths && !table_.is_index(column) && !is_split) others_.push_back(column);
    }
    const auto overflows = [&](const Row& row) { return row.cells.size() > table_.header.size(); };
    if (const auto row = std::ranges::find_if(table_.rows, overflows); row != table_.rows.end()) {
      // These are lists in which a line has any number of classes, or a path has a comma.
      if (paths.value_or(0) == 0 && others_.size() == 1 && !table_.is_index(0)) return std::nullopt;
      fail_input("{}:{}: the row has more cells than the header. Put quotes around a cell that holds the separator",
                 file(), row->line);
    }
    const LabelRows labels = read_labels();
    std::vector<Item> items;
    for (size_t i = 0; i < labels.size(); ++i)
      items.push_back(
          {paths ? file_of(table_.rows[i], *paths).value_or(name_of(table_.rows[i], *paths)) : "", labels[i]});
    note_splits();
    if (files_ == nullptr) order_by_ids(items);
    return items;
  }

 private:
  std::string file() const { return recipe_.labels.string(); }

  std::set<std::string> values_of(size_t column) const {
    std::set<std::string> values;
    for (const Row& row : table_.rows) values.insert(HeadedTable::cell(row, column));
    return values;
  }

  std::string headings(const std::vector<size_t>& columns) const {
    std::vector<std::string> names;
    for (const size_t column : columns) names.push_back(table_.header[column]);
    return quoted_list(names);
  }

  // Kinetics' downloaders name a clip by its video's id, and the seconds at which it starts and ends.
  std::string name_of(const Row& row, size_t column) const {
    std::string name = HeadedTable::cell(row, column);
    const auto start = table_.column("time_start");
    const auto end = table_.column("time_end");
    if (column != table_.column("youtube_id") || !start || !end) return name;
    return fmt::format("{}_{:0>6}_{:0>6}", name, HeadedTable::cell(row, *start), HeadedTable::cell(row, *end));
  }

  std::optional<std::string> file_of(const Row& row, size_t column) const {
    for (const std::string& name : {name_of(row, column), HeadedTable::cell(row, column)}) {
      if (const auto found = files_->find(name); found && !fs::is_directory(files_->folder() / *found)) return found;
    }
    return std::nullopt;
  }

  // Where the files are numbered, the classes and the index may name files too, without their extensions.
  std::optional<size_t> path_column() const {
    const auto rows = std::span(table_.rows).first(std::min(table_.rows.size(), rows_searched_for_paths));
    std::optional<size_t> best;
    std::tuple<bool, bool, size_t> best_rank;
    for (size_t column = 0; column < table_.header.size(); ++column) {
      std::set<std::string> found;
      bool is_exact = false;
      for (const Row& row : rows) {
        const auto path = file_of(row, column);
        if (path) found.insert(*path);
        is_exact = is_exact || (path && files_->exactly(HeadedTable::cell(row, column)));
      }
      const std::tuple rank(is_exact, !table_.is_index(column), found.size());
      if (!found.empty() && (is_exact || !heads_classes(table_.header[column])) && (!best || rank > best_rank))
        std::tie(best, best_rank) = std::pair(column, rank);
    }
    return best;
  }

  LabelRows read_labels() {
    if (!recipe_.label_column.empty()) {
      const auto column = table_.column(recipe_.label_column);
      if (!column)
        fail_input("`label_column` is '{}', and {} has {}", recipe_.label_column, file(), quoted_list(table_.header));
      return classes_in(*column);
    }
    std::vector<size_t> named = others_;
    std::erase_if(named, [&](size_t column) { return !heads_classes(table_.header[column]); });
    if (!named.empty()) return classes_in_one_of(named);
    if (others_.size() == 1) return classes_in(others_.front());
    if (auto marked = read_marks()) return *marked;
    const auto is_one_of_several = [&](size_t column) { return heads_one_of_several_classes(table_.header[column]); };
    if (!others_.empty() && (recipe_.task == Task::multi_label || std::ranges::all_of(others_, is_one_of_several))) {
      LabelRows labels(table_.rows.size());
      for (const size_t column : others_) {
        for (size_t i = 0; i < labels.size(); ++i)
          std::ranges::copy(classes_of(table_.rows[i], column, recipe_.classes), std::back_inserter(labels[i]));
      }
      return labels;
    }
    fail_input(
        "no column of {} is headed `label` or `class`; besides the samples it has {}. Name the one with the "
        "classes under `label_column`",
        file(), headings(others_));
  }

  // A table may give both the number and the name of each class.
  LabelRows classes_in_one_of(const std::vector<size_t>& named) {
    std::vector<size_t> numeric = named;
    std::erase_if(numeric, [&](size_t column) { return !number_in(HeadedTable::cell(table_.rows.front(), column)); });
    const std::vector<size_t>& columns = numeric.empty() ? named : numeric;
    const auto differs = [&](size_t column) {
      return std::ranges::any_of(table_.rows, [&](const Row& row) {
        return HeadedTable::cell(row, column) != HeadedTable::cell(row, columns.front());
      });
    };
    if (std::ranges::any_of(columns, differs))
      fail_input("in {}, the columns {} may each hold the classes, and they differ. Name one under `label_column`",
                 file(), headings(columns));
    return classes_in(columns.front());
  }

  std::optional<std::vector<int64_t>> parsed(const std::string& cell, const std::vector<std::string>& classes) const {
    if (const auto label = class_in(cell, classes)) return std::vector{*label};
    // Several classes in one cell, as in "cat|dog" or "[0, 3]". Names with spaces need another separator.
    for (const char* between : {"|;,[]", " |;,[]"}) {
      std::vector<int64_t> labels;
      bool is_whole = true;
      for (const std::string& part : split(cell, between)) {
        const auto label = class_in(std::string(trimmed(part)), classes);
        if (label) labels.push_back(*label);
        is_whole = is_whole && (label || trimmed(part).empty());
      }
      if (is_whole) return labels;
    }
    return std::nullopt;
  }

  std::vector<int64_t> classes_of(const Row& row, size_t column, const std::vector<std::string>& classes) const {
    const std::string cell = HeadedTable::cell(row, column);
    const auto labels = parsed(cell, classes);
    if (!labels)
      fail_input("{}:{}: {:?} is no class. A class is a whole number, or a name that `classes` lists{}", file(),
                 row.line, cell, classes.empty() ? "" : ": " + quoted_list(classes));
    return *labels;
  }

  LabelRows classes_in(size_t column) {
    std::vector<std::string> classes = recipe_.classes;
    std::set<std::string> values = values_of(column);
    std::erase_if(values, [](const std::string& cell) { return cell.empty() || is_missing(cell); });
    const auto is_name = [&](const std::string& cell) {
      return !parsed(cell, {}) && !number_in(cell) && cell.find('|') == cell.npos;
    };
    if (classes.empty() && !values.empty() && std::ranges::all_of(values, is_name)) {
      classes = {values.begin(), values.end()};
      for (const std::string& name : classes)
        dataset_.classes.push_back({std::to_string(std::ssize(dataset_.classes) + recipe_.label_offset), name});
      dataset_.notes.push_back(fmt::format(
          "The classes are numbered in the order of their letters: {}. For another order, list them under `classes`.",
          quoted_list(classes)));
    }
    LabelRows labels;
    for (const Row& row : table_.rows) labels.push_back(classes_of(row, column, classes));
    return labels;
  }

  std::optional<LabelRows> read_marks() const {
    const auto count_marks = [&](size_t column) {
      return std::ranges::count_if(table_.rows,
                                   [&](const Row& row) { return mark_in(HeadedTable::cell(row, column)).has_value(); });
    };
    std::vector<size_t> columns = others_;
    std::erase_if(columns, [&](size_t column) { return 2 * count_marks(column) <= std::ssize(table_.rows); });
    // Tools such as pandas sort the columns by name, which need not be the model's order.
    std::vector<size_t> listed = columns;
    std::erase_if(listed,
                  [&](size_t column) { return std::ranges::count(recipe_.classes, table_.header[column]) == 0; });
    const bool by_name = !listed.empty() && (listed == columns || listed.size() == recipe_.classes.size());
    if (by_name) columns = listed;
    if (columns.size() < 2) return std::nullopt;
    if (!by_name && !listed.empty())
      fail_input("{} has columns of zeros and ones for {}, and the classes are {}. Give them the same names", file(),
                 headings(columns), quoted_list(recipe_.classes));
    LabelRows labels;
    for (const Row& row : table_.rows) labels.push_back(marked_classes(row, columns, by_name));
    // Beside other columns, these may be flags of any kind, unless just one is set in each row.
    const bool is_one_hot = std::ranges::all_of(labels, [](const auto& row) { return row.size() == 1; });
    if (!by_name && !is_one_hot && columns.size() < others_.size() && recipe_.task != Task::multi_label)
      return std::nullopt;
    return labels;
  }

  std::vector<int64_t> marked_classes(const Row& row, const std::vector<size_t>& columns, bool by_name) const {
    std::vector<int64_t> labels;
    for (int64_t place = 0; const size_t column : columns) {
      const auto mark = mark_in(HeadedTable::cell(row, column));
      if (!mark)
        fail_input(
            "{}:{}: other lines have a zero or a one for each of {} classes, and this one does not. If one column "
            "holds the classes, name it under `label_column`",
            file(), row.line, columns.size());
      if (*mark == 1)
        labels.push_back(by_name ? std::ranges::find(recipe_.classes, table_.header[column]) - recipe_.classes.begin()
                                 : place);
      ++place;
    }
    return labels;
  }

  // A shuffled table keeps its ids, and the array beside it may have been shuffled with it or not.
  void order_by_ids(std::vector<Item>& items) const {
    for (size_t column = 0; column < table_.header.size() && recipe_.file_order != FileOrder::rows; ++column) {
      if (!table_.is_index(column) && !lowercase(table_.header[column]).ends_with("id")) continue;
      std::map<int64_t, Item> by_id;
      std::vector<int64_t> ids;
      for (size_t i = 0; i < items.size(); ++i) {
        ids.push_back(class_in(HeadedTable::cell(table_.rows[i], column), {}).value_or(-1));
        by_id[ids.back()] = items[i];
      }
      const auto [first, last] = std::ranges::minmax(ids);
      const bool numbers_rows =
          by_id.size() == items.size() && (first == 0 || first == 1) && last - first + 1 == std::ssize(ids);
      if (!numbers_rows || std::ranges::is_sorted(ids) || heads_classes(table_.header[column])) continue;
      if (!recipe_.file_order)
        fail_input(
            "{} numbers its rows in another order than they stand in. Set `file_order: numbers` if those are the "
            "rows of the data, or `file_order: rows` if the data is in the table's order",
            file());
      for (size_t i = 0; const auto& [id, item] : by_id) items[i++] = item;
      return;
    }
  }

  void note_splits() {
    for (const char* heading : split_headings) {
      const auto column = table_.column(heading);
      if (const auto values = column ? values_of(*column) : std::set<std::string>(); values.size() > 1)
        dataset_.notes.push_back(fmt::format("All rows of {} count, whatever their {}: {}.", file(), heading,
                                             quoted_list({values.begin(), values.end()})));
    }
  }

  const Recipe& recipe_;
  HeadedTable table_;
  const SampleFiles* files_;
  Dataset& dataset_;
  std::vector<size_t> others_;  // The columns that hold neither the paths nor an index.
};

}  // namespace

std::optional<std::vector<Item>> read_label_table(const Recipe& recipe, const SampleFiles* files, Dataset& dataset) {
  // A first row whose file is absent is still a row, and must be reported as one.
  const auto is_sample = [&](const std::string& cell) {
    if (is_picture(cell) || is_video(cell)) return true;
    const auto found = files != nullptr && !number_in(cell) ? files->find(cell) : std::nullopt;
    return found && !fs::is_directory(files->folder() / *found);
  };
  auto table = read_headed_table(recipe.labels, {.is_data = is_sample});
  if (table) make_plain(*table, is_sample);
  if (table && table->rows.empty()) table.reset();
  auto items = table ? LabelTable(recipe, std::move(*table), files, dataset).read() : std::nullopt;
  if (!items && !recipe.label_column.empty())
    fail_input("`label_column` is set, and {} is no table with a header{}", recipe.labels.string(),
               files != nullptr ? " and a column that names files in " + files->folder().string() : "");
  return items;
}

std::optional<int64_t> class_in(const std::string& word, const std::vector<std::string>& classes) {
  if (const auto number = number_in(word); number && *number == std::floor(*number) && std::abs(*number) < 1e15)
    return std::llrint(*number);
  const auto found = std::ranges::find(classes, word);
  return found == classes.end() ? std::nullopt : std::optional(found - classes.begin());
}

bool turn_marks_into_classes(std::vector<std::vector<int64_t>>& rows) {
  const auto has_marks = [&](const std::vector<int64_t>& row) {
    return row.size() > 1 && row.size() == rows.front().size() &&
           std::ranges::all_of(row, [](int64_t value) { return value == 0 || value == 1; });
  };
  if (!std::ranges::all_of(rows, has_marks)) return false;
  for (std::vector<int64_t>& row : rows) {
    const std::vector<int64_t> marks = std::exchange(row, {});
    for (size_t label = 0; label < marks.size(); ++label) {
      if (marks[label] == 1) row.push_back(static_cast<int64_t>(label));
    }
  }
  return true;
}

}  // namespace twinrun
