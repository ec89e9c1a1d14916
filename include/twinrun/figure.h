// The kinds of figure that the HTML report can draw. A job supplies the data, and the page decides how they look.
#pragma once

#include <array>
#include <string>
#include <variant>
#include <vector>

namespace twinrun {

// A stretch of the value axis that is shaded, such as what rounding explains.
struct Zone {
  std::string name;
  double low = 0;
  double high = 0;
};

struct Series {
  std::string name;
  std::string style;  // "line", "points" or "columns".
  bool stands_out = false;
  std::vector<double> x;
  std::vector<double> y;
  std::vector<std::string> labels;  // None, or one for each point.
};

struct Chart {
  std::string x_label;
  std::string y_label;
  bool log_x = false;
  bool log_y = false;
  bool from_zero = false;  // The y axis.
  std::vector<Zone> zones;
  std::vector<Series> series;
  double least_span = 0;  // Of the y axis, so that a change that does not matter does not fill it.
};

struct Bar {
  std::string label;
  double value = 0;
  std::string text;  // The value as people read it.
  bool stands_out = false;
  std::vector<double> interval;  // Empty, or the interval's two ends.
  std::vector<Zone> zones;       // Those of this row alone.
};

// A bar chart, with one labelled value in each row.
struct Bars {
  std::string unit;
  bool log = false;
  std::vector<Zone> zones;
  std::vector<Bar> bars;
  double least_span = 0;  // As in Chart.
};

struct HeatMap {
  std::string x_label;
  std::string y_label;
  std::string unit;
  std::vector<std::string> rows;
  std::vector<std::string> columns;
  std::vector<double> cells;  // Row by row; none is negative.
};

struct Outline {
  size_t kind = 0;              // An index into the legend. The first two kinds are drawn thin, and the rest bold.
  std::vector<double> corners;  // x, y, x, y, ...
  std::string label;            // Shown when the pointer rests on it.
  std::string tag;              // Written beside it, as in "dog 0.91".
};

struct Scene {
  std::string caption;
  std::string picture;           // JPEG in base64, or empty.
  std::array<double, 2> size{};  // Width and height, from the top left, in the units of the outlines.
  std::vector<Outline> outlines;
  bool is_beside_last = false;  // It is compared with the scene before it, and stays in one row with that.
};

struct Gallery {
  std::vector<std::string> legend;
  std::vector<Scene> scenes;
};

struct DiagramNode {
  std::string label;
  bool stands_out = false;
  std::vector<size_t> inputs;  // Indexes of earlier nodes in the diagram.
};

struct Diagram {
  std::vector<DiagramNode> nodes;
};

struct Figure {
  std::string title;
  std::string caption;  // Tells how to read the figure.
  std::variant<Chart, Bars, HeatMap, Gallery, Diagram> shape;
  std::string scale;        // Figures of a page that have the same name here share their axes and their colours.
  bool is_neutral = false;  // It shows nothing wrong, and is drawn without the colour of faults.
};

}  // namespace twinrun
