#include "formats/box_rows.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <numbers>

#include "core/arrays.h"
#include "core/fail.h"
#include "core/text.h"
#include "formats/npy.h"
#include "formats/picture.h"
#include "formats/printing.h"
#include "formats/table.h"

namespace twinrun {
namespace {

using Names = std::vector<std::string>;

bool has(const Names& names, std::string_view name) { return std::ranges::count(names, name) > 0; }

bool has_all(const Names& names, std::initializer_list<std::string_view> wanted) {
  return std::ranges::all_of(wanted, [&](std::string_view name) { return has(names, name); });
}

std::optional<Field> field_named(std::string_view name) {
  const auto* found = std::ranges::find(field_names, name);
  return found == field_names.end() ? std::nullopt : std::optional(static_cast<Field>(found - field_names.begin()));
}

// The standard name for a word in a header or in --columns, or "_" if the word is not known.
std::string column_named(const std::string& word) {
  static const std::map<std::string, std::string> aliases = {
      {"xmin", "x1"},           {"x_min", "x1"},        {"left", "x1"},
      {"ymin", "y1"},           {"y_min", "y1"},        {"top", "y1"},
      {"xmax", "x2"},           {"x_max", "x2"},        {"right", "x2"},
      {"ymax", "y2"},           {"y_max", "y2"},        {"bottom", "y2"},
      {"heading", "yaw"},       {"angle", "yaw"},       {"theta", "yaw"},
      {"conf", "score"},        {"scores", "score"},    {"confidence", "score"},
      {"label", "class"},       {"labels", "class"},    {"cls", "class"},
      {"type", "class"},        {"class_id", "class"},  {"category_id", "class"},
      {"image_id", "frame"},    {"image", "frame"},     {"filename", "frame"},
      {"file_name", "frame"},   {"file", "frame"},      {"image_name", "frame"},
      {"image_path", "frame"},  {"frame_id", "frame"},  {"x_center", "cx"},
      {"y_center", "cy"},       {"width", "w"},         {"height", "h"},
      {"img", "frame"},         {"img_id", "frame"},    {"img_name", "frame"},
      {"img_path", "frame"},    {"frame_idx", "frame"}, {"frame_index", "frame"},
      {"frame_number", "frame"}};
  const std::string name = lowercase(word);
  if (aliases.contains(name)) return aliases.at(name);
  return field_named(name) || has({"class", "frame", "cx", "cy", "w", "h"}, name) ? name : "_";
}

bool describes_a_box(const Names& columns) {
  const bool upright = has_all(columns, {"x1", "y1", "x2", "y2"}) || has_all(columns, {"x1", "y1", "w", "h"}) ||
                       has_all(columns, {"cx", "cy", "w", "h"});
  return upright || (has_all(columns, {"x", "y", "dx", "dy"}) && has(columns, "z") == has(columns, "dz"));
}

BoxLayout with_columns(BoxLayout layout, Names columns) {
  layout.columns = std::move(columns);
  layout.required = layout.columns.size();
  while (has({"class", "score", "_"}, layout.columns[layout.required - 1])) --layout.required;
  return layout;
}

// The layout of a file that has a header. The header decides if its names describe a whole box. Otherwise the format's
// columns are used, and a name that contradicts them is an error.
BoxLayout under_header(const BoxLayout& layout, const Row& header, const fs::path& path) {
  if (layout.by_user) return layout;
  Names named;
  for (const std::string& cell : header.cells)
    named.push_back(has(named, column_named(cell)) ? "_" : column_named(cell));
  // A column with an unknown name might be the class or the score, and skipping it would leave that out of the
  // comparison.
  const bool drops_nothing =
      has_all(named, {"class", "score"}) || std::ranges::count(named, "_") == std::ranges::count(header.cells, "");
  if (describes_a_box(named) && drops_nothing && !layout.camera_axes && has(named, "yaw") == has(layout.columns, "yaw"))
    return with_columns(layout, named);
  Names columns = layout.columns;
  if (header.cells.front().empty()) columns.insert(columns.begin(), "_");  // The index that pandas writes.
  for (size_t i = 0; i < std::min(named.size(), columns.size()); ++i) {
    const bool size_for_corner = has({"w", "h", "cx", "cy"}, named[i]) &&
                                 kind_of(field_named(columns[i]).value_or(Field::x)) == FieldKind::picture;
    if (named[i] == columns[i] || named[i] == "_" ||
        (!has(columns, named[i]) && named[i] != "frame" && !size_for_corner))
      continue;
    fail_input("{}:{}: column {} is headed '{}', and the format has {} there. Name the columns with --columns",
               path.string(), header.line, i + 1, header.cells[i], columns[i]);
  }
  return with_columns(layout, columns);
}

void note_header(const Row& header, const BoxLayout& used, std::vector<std::string>& notes) {
  std::vector<std::string> parts;
  for (size_t i = 0; i < std::min(header.cells.size(), used.columns.size()); ++i) {
    const std::string& cell = header.cells[i];
    if (cell.empty() || number_in(cell) || (used.columns[i] != "_" && column_named(cell) == used.columns[i])) continue;
    parts.push_back(
        fmt::format("'{}' is {}", cell, used.columns[i] == "_" ? "not compared" : "read as " + used.columns[i]));
  }
  const std::string note = fmt::format("Of the header's columns, {}.", join(parts, ", "));
  if (!parts.empty() && !has(notes, note)) notes.push_back(note);
}

bool is_header(const Row& row) {
  const size_t first = row.cells.front().empty() ? 1 : 0;
  bool numbered = row.cells.size() > 4;
  for (size_t i = first; i < row.cells.size(); ++i) numbered = numbered && row.cells[i] == std::to_string(i - first);
  return numbered ||
         std::ranges::none_of(row.cells, [](const std::string& cell) { return number_in(cell).has_value(); });
}

// Turns the rows of one file or array into boxes, and adds them to a set.
class BoxBuilder {
 public:
  BoxBuilder(const BoxLayout& layout, std::string source, const std::string& name, BoxSet& set)
      : layout_(layout), source_(std::move(source)), set_(set), name_(name) {
    for (const std::string& column : layout.columns) fields_.push_back(field_named(column));
    if (!has(layout.columns, "frame")) frame_named(name);
    set.camera_axes = layout.camera_axes;
    // A corner that is worked out from two numbers carries the rounding of both.
    if (has(layout.columns, "w")) set.printing_of(Field::x1).scale = 2;
    if (layout.degrees) set.printing_of(Field::yaw).scale = std::numbers::pi / 180;
  }

  // `values` has the row's numbers, and `cells` its text, which is empty if the row comes from an array.
  void add(size_t line, const std::vector<std::optional<double>>& values, const Names& cells) {
    if (values.size() < layout_.required || values.size() > layout_.columns.size()) fail_count(line, values.size());
    Box box;
    box.line = line;
    std::string frame = name_;
    std::map<std::string_view, double> others;
    for (size_t i = 0; i < values.size(); ++i) {
      const std::string& column = layout_.columns[i];
      if (column == "_" && !cells.empty()) check_skipped(line, i, cells[i]);
      if (column == "_" || (i >= layout_.required && !cells.empty() && cells[i].empty())) continue;
      if (column == "frame" || column == "class") {
        if (column == "class" && values[i] && *values[i] != std::floor(*values[i])) {
          fail_input("{}:{}: column {} is the class, and holds {}. If that is a score, give the order with --columns",
                     source_, line, i + 1, *values[i]);
        }
        if (column == "class") box.label = values[i] ? label_text(*values[i]) : cells[i];
        if (column == "frame")
          frame = cells.empty()          ? label_text(*values[i])
                  : is_picture(cells[i]) ? fs::path(cells[i]).replace_extension().string()
                                         : cells[i];
        continue;
      }
      if (!values[i])
        fail_input("{}:{}: {} is {:?}, and a number was expected", source_, line, column, cells[i].substr(0, 40));
      const Field like = fields_[i].value_or(Field::x1);
      if (!cells.empty() && like <= Field::score && std::isfinite(*values[i]))
        note_printing(set_.printing_of(like), cells[i]);
      if (fields_[i]) {
        box.set(like, *values[i] * (kind_of(like) == FieldKind::angle ? set_.printing_of(like).scale : 1));
      } else {
        others[column] = *values[i];
      }
    }
    if (!box.has(Field::x2) && !box.has(Field::dx)) set_corners(box, others);
    frame_named(frame).boxes.push_back(std::move(box));
  }

 private:
  // Skipping a column of pictures' names would merge all frames, so that a box in the wrong one still finds a partner.
  void check_skipped(size_t line, size_t column, const std::string& cell) {
    if (layout_.by_user || has(layout_.columns, "frame") || !is_picture(cell)) return;
    if (first_pictures_.try_emplace(column, cell).first->second != cell)
      fail_input("{}:{}: column {} names several pictures, and its heading is not known. Call it frame with --columns",
                 source_, line, column + 1);
  }

  [[noreturn]] void fail_count(size_t line, size_t count) const {
    Names shown = layout_.columns;
    for (size_t i = layout_.required; i < shown.size(); ++i) shown[i] = "[" + shown[i] + "]";
    fail_input("{}:{}: the row has {}, and the columns are: {}. For other columns use --format or --columns", source_,
               line, counted(count, "value"), join(shown, " "));
  }

  static void set_corners(Box& box, std::map<std::string_view, double>& others) {
    if (!box.has(Field::x1)) box.set(Field::x1, others["cx"] - others["w"] / 2);
    if (!box.has(Field::y1)) box.set(Field::y1, others["cy"] - others["h"] / 2);
    box.set(Field::x2, box[Field::x1] + others["w"]);
    box.set(Field::y2, box[Field::y1] + others["h"]);
  }

  BoxList& frame_named(const std::string& name) {
    const auto [place, is_new] = places_.try_emplace(name, set_.frames.size());
    return is_new ? set_.frames.emplace_back(name) : set_.frames[place->second];
  }

  const BoxLayout& layout_;
  std::string source_;
  BoxSet& set_;
  const std::string& name_;
  std::map<size_t, std::string> first_pictures_;  // By column.
  std::vector<std::optional<Field>> fields_;
  std::map<std::string, size_t> places_;
};

}  // namespace

std::string label_text(double label) { return fmt::format("{}", label + 0.0); }

BoxLayout box_layout(const std::string& format, const Names& columns) {
  static const std::map<std::string, Names> formats = {
      {"xyxy", {"x1", "y1", "x2", "y2", "score", "class"}},
      {"coco", {"x1", "y1", "w", "h", "score", "class"}},
      {"yolo", {"class", "cx", "cy", "w", "h", "score"}},
      {"rotated", {"x", "y", "dx", "dy", "yaw", "score", "class"}},
      {"lidar", {"x", "y", "z", "dx", "dy", "dz", "yaw", "class", "score"}},
      {"kitti",
       {"class", "truncated", "occluded", "alpha", "x1", "y1", "x2", "y2", "dz", "dy", "dx", "x", "y", "z", "yaw",
        "score"}}};
  if (!formats.contains(format) && (!format.empty() || columns.empty())) {
    fail_input("{}; --format takes xyxy, yolo, coco, rotated, kitti or lidar, and --columns any other order",
               format.empty() ? "the format of the boxes is not given" : "the format is '" + format + "'");
  }
  const BoxLayout layout{.by_user = !columns.empty(), .camera_axes = format == "kitti"};
  if (columns.empty()) return with_columns(layout, formats.at(format));
  Names named;
  for (const std::string& word : columns) {
    const std::string column = column_named(word);
    if (column == "_" && word != "_") {
      fail_input(
          "--columns has '{}'; it takes x1 y1 x2 y2, cx cy w h, x y z dx dy dz yaw, alpha, class, score, frame, "
          "and _ for one to pass over",
          word);
    }
    if (column != "_" && has(named, column)) fail_input("--columns has {} twice", column);
    named.push_back(column);
  }
  if (!describes_a_box(named) || (has(named, "dx") && has(named, "w"))) {
    fail_input(
        "--columns is '{}'; a box needs x1 y1 x2 y2, or x1 y1 w h, or cx cy w h, or x y dx dy, or x y z dx dy dz",
        join(columns, ","));
  }
  return with_columns(layout, named);
}

void read_box_rows(const fs::path& path, const std::string& name, const BoxLayout& layout, BoxSet& set) {
  if (extension_of(path) == ".npy") return add_box_array(read_npy(path), path.string(), name, layout, set);
  const std::vector<Row> rows = read_table(path);
  const auto first = std::ranges::find_if_not(rows, is_header);
  const bool has_header = first != rows.begin() && first[-1].cells.size() >= 4;
  if (first == rows.end() && !rows.empty() && std::ranges::count_if(rows.back().cells, [](const auto& cell) {
                                                return column_named(cell) != "_" || number_in(cell);
                                              }) < 3) {
    fail_input("{}:{}: this is neither a box nor a header. A frame without boxes is an empty file", path.string(),
               rows.back().line);
  }
  const BoxLayout used = has_header ? under_header(layout, first[-1], path) : layout;
  if (has_header && !layout.by_user) note_header(first[-1], used, set.notes);
  BoxBuilder builder(used, path.string(), name, set);
  for (auto row = first; row != rows.end(); ++row) {
    std::vector<std::optional<double>> values;
    for (const std::string& cell : row->cells) values.push_back(number_in(cell));
    builder.add(row->line, values, row->cells);
  }
}

void add_box_array(const Tensor& array, const std::string& source, const std::string& name, const BoxLayout& layout,
                   BoxSet& set) {
  BoxBuilder builder(layout, source, name, set);
  if (array.size() == 0) return;
  const Shape& shape = array.shape();
  if (shape.empty() || shape.size() > 3 || (shape.size() == 3 && shape[0] != 1))
    fail_input("{} is {}; [boxes, columns] was expected, with one frame in each file", source, type_text(array));
  std::vector<double> row(static_cast<size_t>(shape.back()));
  for (size_t first = 0; first < array.size(); first += row.size()) {
    read_doubles(array, first, row);
    if (std::ranges::count(row, 0.0) < std::ssize(row))
      builder.add(first / row.size() + 1, {row.begin(), row.end()}, {});
  }
}

}  // namespace twinrun
