#include "evaluation/dataset/label_table.h"

#include <algorithm>
#include <cmath>
#include <span>

#include "core/fail.h"
#include "core/text.h"
#include "formats/picture.h"
#include "formats/table.h"

namespace twinrun {
namespace {

bool heads_classes(const std::string& word) {
  constexpr std::array names = {"label", "class", "class_id", "class_name", "category", "category_id", "target"};
  return std::ranges::count(names, lowercase(word)) > 0;
}

// The path under the data's folder that the cell means, with Windows' backslashes turned where that finds the file.
std::string path_in(std::string cell, const Recipe& recipe) {
  std::error_code ignored;
  if (!fs::exists(recipe.data / cell, ignored)) std::ranges::replace(cell, '\\', '/');
  return cell;
}

class LabelTable {
 public:
  LabelTable(const Recipe& recipe, const Line& header, std::span<const Line> lines, char separator)
      : recipe_(recipe), header_(cells_of(header.text, separator)) {
    if (header.text.ends_with(separator)) header_.emplace_back();  // An index column has no heading.
    for (const Line& line : lines) {
      if (Row row{line.number, cells_of(line.text, separator)}; !row.cells.empty()) rows_.push_back(std::move(row));
    }
  }

  std::optional<std::vector<Item>> read() const {
    const auto is_file = [&](const std::string& cell) {
      std::error_code ignored;
      return fs::is_regular_file(recipe_.data / path_in(cell, recipe_), ignored);
    };
    if (rows_.empty() || header_.empty() || std::ranges::any_of(header_, is_file) ||
        std::ranges::none_of(rows_.front().cells, is_file))
      return std::nullopt;
    const std::vector<std::string>& first = rows_.front().cells;
    const auto paths = static_cast<size_t>(std::ranges::find_if(first, is_file) - first.begin());
    const auto named = static_cast<size_t>(std::ranges::find_if(header_, heads_classes) - header_.begin());
    const auto labels = named < header_.size() ? classes_in(named) : marks_after(paths);
    if (!labels) return std::nullopt;
    std::vector<Item> items;
    for (size_t i = 0; i < rows_.size(); ++i) {
      if (paths >= rows_[i].cells.size()) return std::nullopt;
      items.push_back({path_in(rows_[i].cells[paths], recipe_), (*labels)[i]});
    }
    return items;
  }

 private:
  using Labels = std::optional<std::vector<std::vector<int64_t>>>;

  // A row with more cells than the header, or a cell with several classes, is read as a plain list instead.
  Labels classes_in(size_t column) const {
    std::vector<std::vector<int64_t>> labels;
    for (const Row& row : rows_) {
      const bool fits = column < row.cells.size() && row.cells.size() <= header_.size();
      const auto label = fits ? class_in(row.cells[column], recipe_.classes) : std::nullopt;
      if (!label) return std::nullopt;
      labels.push_back({*label});
    }
    return labels;
  }

  Labels marks_after(size_t paths) const {
    const size_t columns = header_.size() - (header_.back().empty() ? 1 : 0);
    std::vector<std::vector<int64_t>> labels;
    for (const Row& row : rows_) {
      if (row.cells.size() != columns) return std::nullopt;
      labels.emplace_back();
      for (size_t column = paths + 1; column < columns; ++column)
        labels.back().push_back(class_in(row.cells[column], {}).value_or(-1));
    }
    if (!turn_marks_into_classes(labels)) return std::nullopt;
    // Tools such as pandas sort the columns by name, which need not be the model's order.
    const auto names = std::span(header_).first(columns).subspan(paths + 1);
    const auto is_listed = [&](const std::string& name) { return std::ranges::count(recipe_.classes, name) > 0; };
    if (!std::ranges::all_of(names, is_listed)) return labels;
    for (std::vector<int64_t>& row : labels) {
      for (int64_t& label : row)
        label = std::ranges::find(recipe_.classes, names[static_cast<size_t>(label)]) - recipe_.classes.begin();
    }
    return labels;
  }

  const Recipe& recipe_;
  std::vector<std::string> header_;
  std::vector<Row> rows_;
};

}  // namespace

std::optional<std::vector<Item>> read_label_table(const Recipe& recipe) {
  const std::vector<Line> lines = read_lines(recipe.labels);
  const size_t place = lines.empty() ? std::string::npos : lines.front().text.find_first_of(",;\t|");
  if (place == std::string::npos) return std::nullopt;
  const char separator = lines.front().text[place];
  // A first row whose file is absent is still a row, and must be reported as one.
  const std::vector<std::string> header = cells_of(lines.front().text, separator);
  if (std::ranges::any_of(header, [](const std::string& cell) { return is_picture(cell) || is_video(cell); }))
    return std::nullopt;
  return LabelTable(recipe, lines.front(), std::span(lines).subspan(1), separator).read();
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
