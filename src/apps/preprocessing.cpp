#include "apps/preprocessing.h"

#include <cmath>
#include <numeric>

#include <fmt/format.h>

#include "apps/pictures/recipe_text.h"
#include "apps/pillar_inputs.h"
#include "core/arrays.h"
#include "core/rounding.h"
#include "core/text.h"
#include "diagnosis/causes/pictures.h"
#include "formats/picture.h"
#include "metrics/statistics.h"
#include "verdict/policy.h"

namespace twinrun {
namespace {

constexpr size_t most_drawn_inputs = 2;
constexpr int64_t longest_drawn_side = 448;
constexpr size_t most_tried_files = 3;
// A search that fails tries every reading of the file, so it is given up if the first few do.
constexpr size_t most_failed_recoveries = 2;

// The largest difference as a share of the reference's largest value, beyond what the narrower type rounds away.
double difference_of(const PairedTensor& pair) {
  if (pair.reference.shape() != pair.test.shape()) return INFINITY;
  const Statistics found = statistics(pair.reference, pair.test);
  if (found.nonfinite_unequal > 0) return INFINITY;
  if (found.max_abs_error == 0) return 0;
  if (!is_float(pair.reference.dtype()) || !is_float(pair.test.dtype())) return INFINITY;
  const double unit = rounding_unit(std::max(precision_of(pair.reference.dtype()), precision_of(pair.test.dtype())));
  return std::max(found.max_abs_error / found.reference_peak() - unit, 0.0);
}

// The largest difference of two pictures, and its root mean square, in grey levels or in something smaller.
std::array<double, 2> levels_apart(const PairedTensor& pair) {
  if (pair.reference.shape() != pair.test.shape()) return {INFINITY, INFINITY};
  const std::array pictures = {as_picture(pair.reference), as_picture(pair.test)};
  const std::vector<double> levels = least_grey_levels(pictures[0]);
  std::array<double, 2> apart{};
  for (size_t i = 0; i < pictures[0].size(); ++i) {
    const double error = std::abs(pictures[0].values<float>()[i] - pictures[1].values<float>()[i]);
    const double in_levels = error == 0 ? 0 : std::isnan(error) ? INFINITY : error / levels[i % levels.size()];
    apart = {std::max(apart[0], in_levels), apart[1] + in_levels * in_levels};
  }
  return {apart[0], std::sqrt(apart[1] / static_cast<double>(pictures[0].size()))};
}

// Rounding scatters. A division by 256 for one by 255 stays within a grey level too, and leaves a straight line.
std::optional<ProvedCause> slight_scale_in(const PairedTensor& pair) {
  const std::array pictures = {as_picture(pair.reference), as_picture(pair.test)};
  const auto channels = static_cast<size_t>(pictures[0].shape()[2]);
  const auto at = [&](size_t side, size_t i) { return static_cast<double>(pictures[side].values<float>()[i]); };
  std::vector<LineFit> lines(channels);
  for (size_t i = 0; i < pictures[0].size(); ++i) lines[i % channels].add(at(0, i), at(1, i));
  double apart = 0;
  double left = 0;
  for (size_t i = 0; i < pictures[0].size(); ++i) {
    const LineFit& line = lines[i % channels];
    if (!std::isfinite(line.gain())) return std::nullopt;
    apart = std::max(apart, std::abs(at(1, i) - at(0, i)));
    left = std::max(left, std::abs(line.gain() * at(0, i) + line.offset() - at(1, i)));
  }
  if (left * policy::cure_factor > apart) return std::nullopt;
  const double offset = std::abs(lines[0].offset()) < apart / 100 ? 0 : lines[0].offset();
  return ProvedCause{CauseKind::input_scale,
                     fmt::format("the app's values are {:.4g} times the reference's{}, which is slight and no rounding",
                                 lines[0].gain(), offset == 0 ? "" : fmt::format(", plus {:.2g}", offset)),
                     advice_on_input(CauseKind::input_scale)};
}

Tensor middle_square(Tensor picture) {
  const int64_t side = std::min(picture.shape()[0], picture.shape()[1]);
  for (size_t axis = 0; axis < 2; ++axis) {
    std::vector<int64_t> places(static_cast<size_t>(side));
    std::iota(places.begin(), places.end(), (picture.shape()[axis] - side) / 2);
    picture = take(picture, axis, places);
  }
  return picture;
}

}  // namespace

bool have_same_inputs(const NetworkPair& network) {
  return !network.ports[inward].empty() && std::ranges::all_of(network.calls, [&](const CallPair& pair) {
    return std::ranges::all_of(network.tensors(pair, inward), [](const PairedTensor& each) {
      return difference_of(each) <= policy::same_input_error;
    });
  });
}

bool takes_other_types(const NetworkPair& network) {
  return std::ranges::any_of(network.tensors(network.calls.front(), inward), [](const PairedTensor& each) {
    return has_channels_last(each.reference.shape()) && is_float(each.reference.dtype()) != is_float(each.test.dtype());
  });
}

bool is_only_padded(const NetworkPair& network) {
  const auto is_padded = [](const PairedTensor& each) {
    const std::array rows = {to_doubles(each.reference), to_doubles(each.test)};
    const auto [theirs, ours] = std::ranges::mismatch(rows[0], rows[1]);
    const std::span<const double> rest =
        theirs == rows[0].end() ? std::span(ours, rows[1].end()) : std::span(theirs, rows[0].end());
    return !is_float(each.reference.dtype()) && (theirs == rows[0].end() || ours == rows[1].end()) &&
           std::ranges::adjacent_find(rest, std::not_equal_to()) == rest.end();
  };
  return std::ranges::all_of(network.calls, [&](const CallPair& pair) {
    return std::ranges::all_of(network.tensors(pair, inward), is_padded);
  });
}

std::optional<PreprocessingStage::PictureInput> PreprocessingStage::picture_in(const NetworkPair& network,
                                                                               const CallPair& pair) const {
  const std::array sides = {pair[0].tensors(inward), pair[1].tensors(inward)};
  for (const auto& [i, j] : network.ports[inward]) {
    if (i < sides[0].size() && j < sides[1].size() && has_channels_last(sides[0][i].tensor.shape()) &&
        has_channels_last(sides[1][j].tensor.shape()))
      return PictureInput{&pair, {sides[0][i].tensor, sides[1][j].tensor}};
  }
  return std::nullopt;
}

// Programs that read a whole folder do not say which file a call is for.
std::vector<const fs::path*> PreprocessingStage::likeliest_files(const PictureInput& input) {
  for (const CallPart& part : *input.pair) {
    if (const fs::path* file = inputs_->find(part.call->input)) return {file};
  }
  for (const fs::path& file : std::span(inputs_->files).subspan(thumbnails_.size())) {
    const Tensor pixels = astype(decode_picture(file, Colors::bgr), DType::float32);
    thumbnails_.push_back({thumbnail_of(without_padding(pixels)), thumbnail_of(middle_square(pixels))});
  }
  const std::vector<double> own = thumbnail_of(without_padding(as_picture(input.tensors[0])));
  std::vector<const fs::path*> files;
  for (const fs::path& file : inputs_->files) files.push_back(&file);
  std::ranges::stable_sort(files, std::greater(), [&](const fs::path* file) {
    const auto& [whole, cropped] = thumbnails_[static_cast<size_t>(file - inputs_->files.data())];
    return std::max(correlation(own, whole), correlation(own, cropped));
  });
  files.resize(std::min(files.size(), most_tried_files));
  return files;
}

std::optional<std::string> PreprocessingStage::recover(const PictureInput& input) {
  const CallPart& part = input.pair->front();
  const auto [known, is_new] = files_.try_emplace({part.call->folder, part.row.value_or(0)});
  if (!is_new || !is_picture(inputs_->files.front()) || (recipes_.empty() && failures_ >= most_failed_recoveries))
    return known->second;
  for (const fs::path* path : likeliest_files(input)) {
    const PictureFile file(*path);
    RecipePair found = {file.recipe_of(input.tensors[0], last_[0] ? &*last_[0] : nullptr)};
    found[1] = file.recipe_of(input.tensors[1], found[0] ? &*found[0] : nullptr);
    if (!found[0] && !found[1]) continue;
    last_ = recipes_[path->filename()] = found;
    return known->second = path->filename();
  }
  ++failures_;
  return std::nullopt;
}

const std::map<std::string, RecipePair>& PreprocessingStage::recipes(const NetworkPair& network, size_t most) {
  const size_t count = std::min(most, network.calls.size());
  for (size_t i = 0; i < count; ++i) {
    if (const auto input = picture_in(network, network.calls[i * network.calls.size() / count])) recover(*input);
  }
  return recipes_;
}

// Both are shown as the reference's network would take them, so swapped channels and another scale can be seen.
void PreprocessingStage::draw(const std::string& name, const PictureInput& input, const RecipePair& recipes) {
  const std::array pictures = {as_picture(input.tensors[0]), as_picture(input.tensors[1])};
  const auto channels = static_cast<size_t>(pictures[0].shape()[2]);
  const Statistics range = statistics(pictures[0], pictures[0]);
  const auto level_of = [&](size_t side, size_t i) {
    const double value = pictures[side].values<float>()[i];
    return recipes[0] ? (value - recipes[0]->offset[i % channels]) / recipes[0]->gain[i % channels]
                      : (value - range.reference_min) / (range.reference_max - range.reference_min) * 255;
  };
  const size_t first_scene = gallery_.scenes.size();
  const auto add = [&](const std::string& caption, const Shape& shape, const std::function<double(size_t)>& level) {
    std::vector<double> levels(element_count(shape));
    for (size_t i = 0; i < levels.size(); ++i) levels[i] = std::isfinite(level(i)) ? std::round(level(i)) : 0;
    const Tensor pixels = from_doubles(DType::uint8, shape, levels);
    const bool is_bgr = shape[2] == 1 || (recipes[0] && recipes[0]->colors.front() == Colors::bgr);
    gallery_.scenes.push_back(scene_of(is_bgr ? pixels : convert_colors(pixels, Colors::rgb), longest_drawn_side));
    gallery_.scenes.back().caption = fmt::format("{}: {}", name, caption);
    gallery_.scenes.back().is_beside_last = gallery_.scenes.size() > first_scene + 1;
  };
  add("the reference's input", pictures[0].shape(), [&](size_t i) { return level_of(0, i); });
  add("the app's input", pictures[1].shape(), [&](size_t i) { return level_of(1, i); });
  if (pictures[0].shape() != pictures[1].shape()) return;
  const auto apart = [&](size_t i) { return std::abs(level_of(0, i) - level_of(1, i)); };
  double largest = 1;
  for (size_t i = 0; i < pictures[0].size(); ++i) largest = std::max(largest, apart(i));
  add(fmt::format("their difference, where white is {:.0f} grey levels", largest), pictures[0].shape(),
      [&](size_t i) { return apart(i) / largest * 255; });
}

void PreprocessingStage::judge_pictures(const NetworkPair& network,
                                        std::vector<std::pair<double, const CallPair*>> differing) {
  // The worst, and a spread of the rest, on which a second fault may show.
  std::ranges::stable_sort(differing, std::greater(), [](const auto& each) { return each.first; });
  const size_t worst = std::min(differing.size(), policy::most_examined_inputs / 2);
  for (size_t i = 0, rest = differing.size() - worst; i < std::min(worst, rest); ++i)
    std::swap(differing[worst + i], differing[worst + i * rest / std::min(worst, rest)]);
  std::vector<std::string> proofs;
  for (size_t i = 0; i < differing.size() && (i < policy::most_examined_inputs || report_.verdict == Verdict::match);
       ++i) {
    const PictureInput input = picture_in(network, *differing[i].second).value();
    const auto file = recover(input);
    const RecipePair recipes = file ? recipes_.at(*file) : RecipePair();
    const std::string name = file.value_or(network.name_of(*input.pair));
    if (i < most_drawn_inputs && can_encode_pictures()) draw(name, input, recipes);
    if (recipes[0] && recipes[1]) {
      const std::vector<ProvedCause> causes = recipe_differences(*recipes[0], *recipes[1]);
      report_.blame(causes);
      if (recipes[0]->is_exact && recipes[1]->is_exact) {
        proofs.push_back(name);
      } else if (causes.empty() && report_.verdict == Verdict::match) {
        report_.say(Verdict::inconclusive,
                    fmt::format("One recipe gives both inputs of {}, but only to {:.2g} grey levels as a root mean "
                                "square, as if the file were decoded otherwise.",
                                name, std::max(recipes[0]->error, recipes[1]->error)));
        report_.advice = "Give the pictures as PNG, which every library decodes alike.";
      }
      continue;
    }
    const PictureDifference found = picture_difference(input.tensors[0], input.tensors[1]);
    report_.blame(found.causes);
    if (!found.causes.empty() || report_.verdict == Verdict::mismatch) continue;
    report_.say(
        Verdict::mismatch,
        fmt::format(
            "For {} the app feeds {} and the reference {}{}. No known recipe gives {}. {}", name,
            type_text(input.tensors[1]), type_text(input.tensors[0]),
            std::isfinite(differing[i].first) ? fmt::format(", {:.2g} grey levels apart", differing[i].first) : "",
            recipes[0]   ? "the app's"
            : recipes[1] ? "the reference's"
                         : "either",
            found.hint));
  }
  if (!proofs.empty() && !report_.causes.empty())
    report_.notes.push_back(
        fmt::format("Each side's recipe makes its input again, to one grey level, from {}.", quoted_list(proofs)));
}

void PreprocessingStage::judge(const NetworkPair& network) {
  if (network.ports[inward].empty()) {
    report_.advice = "Compare what the two feed with `twinrun watch` and `twinrun diff`.";
    return report_.say(Verdict::inconclusive, "The two networks take inputs that cannot be paired.");
  }
  PillarComparison pillars;
  std::vector<std::pair<double, const CallPair*>> pictures;
  bool has_other = false;
  for (const CallPair& pair : network.calls) {
    const std::vector<PairedTensor> inputs = network.tensors(pair, inward);
    const auto differs = [](const PairedTensor& each) { return difference_of(each) > policy::same_input_error; };
    if (std::ranges::none_of(inputs, differs) ||
        (!is_picture(inputs_->files.front()) && pillars.add(network.name_of(pair), inputs)))
      continue;
    bool is_first_picture = true;
    for (const PairedTensor& input : inputs) {
      const bool is_a_picture = has_channels_last(input.reference.shape()) && has_channels_last(input.test.shape()) &&
                                std::exchange(is_first_picture, false);
      // Only what was made of 8-bit pixels has grey levels. A spectrogram may have a picture's shape.
      const bool has_levels =
          is_a_picture && (is_picture(inputs_->files.front()) || input.reference.shape().back() == 3 ||
                           *(input.reference.shape().end() - 3) == 3);
      const auto [largest, mean] = has_levels ? levels_apart(input) : std::array{0.0, 0.0};
      if (largest > policy::most_rounding_in_levels) {
        pictures.emplace_back(mean, &pair);
      } else if (const auto cause =
                     largest > policy::least_scale_error_in_levels ? slight_scale_in(input) : std::nullopt) {
        report_.blame({*cause});
      }
      if (has_levels || difference_of(input) <= policy::most_feature_error || std::exchange(has_other, true)) continue;
      const bool has_one_shape = input.reference.shape() == input.test.shape();
      const Statistics found = has_one_shape ? statistics(input.reference, input.test) : Statistics();
      report_.say(
          Verdict::mismatch,
          fmt::format("For {} the input '{}' {}.", network.name_of(pair), input.name,
                      has_one_shape ? fmt::format("is off by {}: at {} the app has {:.6g}, and the reference {:.6g}",
                                                  percent_text(found.relative_l2()),
                                                  shape_text(unravel_index(found.max_abs_index, input.test.shape())),
                                                  item(input.test, found.max_abs_index),
                                                  item(input.reference, found.max_abs_index))
                                    : fmt::format("is {} in the app, and {} in the reference", type_text(input.test),
                                                  type_text(input.reference))));
    }
  }
  pillars.report_to(report_);
  has_reordered_pillars_ = has_reordered_pillars_ || pillars.is_reordered();
  judge_pictures(network, pictures);
}

}  // namespace twinrun
