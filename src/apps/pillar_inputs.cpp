#include "apps/pillar_inputs.h"

#include <cmath>
#include <map>

#include <fmt/format.h>

#include "core/arrays.h"
#include "core/text.h"
#include "diagnosis/causes/pictures.h"
#include "verdict/policy.h"

namespace twinrun {
namespace {

using Point = std::array<float, 3>;

constexpr std::array pillar_sides = {"the reference", "the app"};
constexpr int64_t most_point_features = 16;
// One cloud's number of pillars is taken for a cap only if it is a multiple of one of these.
constexpr std::array<size_t, 2> round_caps = {100, 256};

// The features of a cloud's points as [pillars, points, features]. Places that are not used hold zeros.
struct PillarTensor {
  Tensor features;
  std::vector<std::map<Point, size_t>> points;  // Of each pillar, with where their features begin.

  explicit PillarTensor(const Tensor& tensor) : features(tensor), points(static_cast<size_t>(tensor.shape()[0])) {
    const auto values = features.values<float>();
    const size_t in_pillar = features.size() / std::max<size_t>(points.size(), 1);
    for (size_t at = 0; at < values.size(); at += width()) {
      const Point point = {values[at], values[at + 1], values[at + 2]};
      if (point != Point{} && std::isfinite(point[0] + point[1] + point[2])) points[at / in_pillar].emplace(point, at);
    }
  }

  size_t width() const { return static_cast<size_t>(features.shape()[2]); }
  size_t used() const {
    return points.size() -
           static_cast<size_t>(std::ranges::count_if(points, [](const auto& each) { return each.empty(); }));
  }
  // Real pillars are seldom full, while a dense tensor of this shape has no zeros.
  bool is_sparse() const {
    size_t count = 0;
    for (const auto& each : points) count += each.size();
    return count > 0 && count * width() < features.size();
  }
};

std::optional<Tensor> as_pillars(const Tensor& tensor) {
  Shape shape = tensor.shape();
  while (shape.size() > 3 && shape.front() == 1) shape.erase(shape.begin());
  const auto is_features = [](int64_t size) { return size >= 3 && size <= most_point_features; };
  if (shape.size() != 3 || !is_float(tensor.dtype()) || (!is_features(shape[2]) && !is_features(shape[0])))
    return std::nullopt;
  const Tensor floats = astype(tensor, DType::float32).reshape(shape);
  return shape[0] < shape[2] && is_features(shape[0]) ? transpose(floats, {1, 2, 0}) : floats;
}

// The values that an input has for one pillar. Empty if it has none for each.
std::vector<double> row_of_pillar(const Tensor& tensor, size_t pillar, size_t pillars) {
  const auto axis = std::ranges::find_if(tensor.shape(), [](int64_t size) { return size != 1; });
  if (axis == tensor.shape().end() || std::cmp_not_equal(*axis, pillars)) return {};
  std::vector<double> row(tensor.size() / pillars);
  read_doubles(tensor, pillar * row.size(), row);
  return row;
}

// For each pillar of the test side, the reference's that has one of its points.
std::vector<std::optional<size_t>> partners_of(const std::array<PillarTensor, 2>& sides) {
  std::map<Point, size_t> owners;
  for (size_t pillar = 0; pillar < sides[0].points.size(); ++pillar) {
    for (const auto& entry : sides[0].points[pillar]) owners[entry.first] = pillar;
  }
  std::vector<std::optional<size_t>> partners(sides[1].points.size());
  for (size_t pillar = 0; pillar < partners.size(); ++pillar) {
    for (const auto& entry : sides[1].points[pillar]) {
      if (const auto owner = owners.find(entry.first); owner != owners.end()) partners[pillar] = owner->second;
    }
  }
  return partners;
}

}  // namespace

bool PillarComparison::add(const std::string& name, const std::vector<PairedTensor>& inputs) {
  const auto main =
      std::ranges::max_element(inputs, {}, [](const PairedTensor& each) { return each.reference.size(); });
  if (main == inputs.end() || !as_pillars(main->reference) || !as_pillars(main->test)) return false;
  const std::array sides = {PillarTensor(*as_pillars(main->reference)), PillarTensor(*as_pillars(main->test))};
  const std::vector<std::optional<size_t>> partners = partners_of(sides);
  const size_t shared = partners.size() - static_cast<size_t>(std::ranges::count(partners, std::optional<size_t>()));
  if (sides[0].width() != sides[1].width() || !sides[0].is_sparse() || shared == 0) return false;
  std::array<size_t, 2> most{};
  for (size_t side = 0; side < 2; ++side) {
    for (const auto& points : sides[side].points) most[side] = std::max(most[side], points.size());
    most_points_[side] = std::max(most_points_[side], most[side]);
  }
  std::set<size_t> taken;
  for (size_t ours = 0; ours < partners.size(); ++ours) {
    if (!partners[ours]) continue;
    const std::array points = {&sides[0].points[*partners[ours]], &sides[1].points[ours]};
    const auto common = static_cast<size_t>(
        std::ranges::count_if(*points[1], [&](const auto& each) { return points[0]->contains(each.first); }));
    const size_t fewer = points[0]->size() < points[1]->size() ? 0 : 1;
    const bool is_same = common == points[1 - fewer]->size();
    const bool is_full = points[0]->size() == most[0] && points[1]->size() == most[1];
    is_reordered_ = is_reordered_ || *partners[ours] != ours;
    if (!taken.insert(*partners[ours]).second || (common < points[fewer]->size() && !is_full))
      problems_.push_back(fmt::format("In {}, the two group the points into other pillars, as on another grid.", name));
    if (points[0]->size() != points[1]->size()) ++short_pillars_[fewer][points[fewer]->size()];
    other_choices_ += is_full && !is_same && most[0] == most[1] ? 1 : 0;
    // Other features, such as the offset from the pillar's mean, follow from which points it has.
    for (const auto& [point, at] : *points[1]) {
      const auto theirs = points[0]->find(point);
      for (size_t k = 3;
           theirs != points[0]->end() && k < (is_same ? sides[0].width() : std::min<size_t>(sides[0].width(), 4)); ++k)
        features_[k].push_back(
            {sides[0].features.values<float>()[theirs->second + k], sides[1].features.values<float>()[at + k]});
    }
    for (const PairedTensor& other : inputs) {
      const std::vector<double> row = row_of_pillar(other.reference, *partners[ours], sides[0].points.size());
      if (&other != &*main && (is_same || row.size() > 1) && row != row_of_pillar(other.test, ours, partners.size()))
        problems_.push_back(fmt::format("In {}, the input '{}' differs for the same pillars.", name, other.name));
    }
  }
  const CloudPair& cloud = clouds_.emplace_back(name, std::array{sides[0].used(), sides[1].used()},
                                                std::array{sides[0].used() - taken.size(), sides[1].used() - shared});
  for (const PairedTensor& other : inputs) {
    const bool is_of_cloud = &other != &*main && row_of_pillar(other.reference, 0, sides[0].points.size()).empty();
    if (is_of_cloud && cloud.pillars[0] == cloud.pillars[1] && to_doubles(other.reference) != to_doubles(other.test))
      problems_.push_back(fmt::format("In {}, the input '{}' differs.", name, other.name));
  }
  problems_.resize(std::min<size_t>(problems_.size(), 1));
  return true;
}

// A cap leaves the same number in every cloud that it touches, and a smaller range does not.
void PillarComparison::report_pillar_cap(StageReport& report) const {
  const auto first =
      std::ranges::find_if(clouds_, [](const CloudPair& each) { return each.lone[0] + each.lone[1] > 0; });
  if (first == clouds_.end()) return;
  const size_t side = first->pillars[0] < first->pillars[1] ? 0 : 1;
  const size_t cap = first->pillars[side];
  size_t capped = 0;
  size_t largest = 0;
  bool fits = true;
  for (const CloudPair& cloud : clouds_) {
    const bool loses = cloud.lone[1 - side] > 0;
    fits = fits && (loses ? cloud.pillars[side] == cap && cloud.pillars[1 - side] > cap
                          : cloud.lone[side] == 0 && cloud.pillars[side] <= cap);
    capped += loses ? 1 : 0;
    largest = std::max(largest, cloud.pillars[1 - side]);
  }
  if (fits && (capped > 1 || std::ranges::any_of(round_caps, [&](size_t unit) { return cap % unit == 0; }))) {
    report.blame({{CauseKind::pillar_cap,
                   fmt::format("{} stops at {} pillars, in {} of {}, where {} has up to {}", pillar_sides[side], cap,
                               capped, counted(clouds_.size(), "cloud"), pillar_sides[1 - side], largest),
                   "Export and deploy with the cap that the model was evaluated with."}});
  } else {
    report.say(
        Verdict::mismatch,
        fmt::format("In {}, the app lacks {} of the reference's {} pillars, and has {} others. Compare their ranges.",
                    first->name, first->lone[0], first->pillars[0], first->lone[1]));
  }
}

void PillarComparison::report_to(StageReport& report) const {
  if (clouds_.empty()) return;
  report_pillar_cap(report);
  for (size_t side = 0; side < 2; ++side) {
    if (short_pillars_[side].empty()) continue;
    const auto [size, count] = *short_pillars_[side].begin();
    if (size == most_points_[side]) {
      report.blame({{CauseKind::point_cap,
                     fmt::format("{} keeps {} in a pillar, and {} up to {}, which cuts {} short", pillar_sides[side],
                                 counted(size, "point"), pillar_sides[1 - side], most_points_[1 - side],
                                 counted(count, "pillar")),
                     "Keep as many points in a pillar as the model was evaluated with."}});
    } else {
      report.say(Verdict::mismatch,
                 fmt::format("Some pillars of {} lack points, though they are not full. Compare the ranges.",
                             pillar_sides[side]));
    }
  }
  for (const auto& [feature, values] : features_) {
    const auto is_within = [&](double gain, double offset) {
      double peak = 1;
      for (const auto& each : values) peak = std::max(peak, std::abs(each[1]));
      return std::ranges::all_of(values, [&](const auto& each) {
        return std::abs(gain * each[0] + offset - each[1]) <= policy::most_feature_error * peak;
      });
    };
    if (is_within(1, 0)) continue;
    LineFit line;
    for (const auto& [reference, test] : values) line.add(reference, test);
    const double shift = is_within(line.gain(), 0) ? 0 : line.offset();
    if (is_within(line.gain(), shift)) {
      report.blame({{CauseKind::input_scale,
                     fmt::format("in the app, feature {} of each point{} is {:.4g} times the reference's{}", feature,
                                 feature == 3 ? ", its intensity," : "", line.gain(),
                                 shift == 0 ? "" : fmt::format(", plus {:.4g}", shift)),
                     "Scale it as the reference does."}});
    } else {
      report.say(Verdict::mismatch, fmt::format("Feature {} of the same points differs.", feature));
    }
  }
  for (const std::string& problem : problems_) report.say(Verdict::mismatch, problem);
  if (other_choices_ > 0)
    report.notes.push_back(
        fmt::format("In {} that are full on both sides, the two keep other points. Either choice is right.",
                    counted(other_choices_, "pillar")));
}

}  // namespace twinrun
