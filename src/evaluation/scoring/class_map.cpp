#include "evaluation/scoring/class_map.h"

#include <algorithm>
#include <cmath>

#include "core/fail.h"
#include "core/text.h"
#include "evaluation/scoring/agreement.h"

namespace twinrun {
namespace {

bool gives_dataset_ids(const Decoding& decoding) {
  return decoding.dataset_ids.value_or(decoding.kind == Decoding::Kind::ssd || decoding.kind == Decoding::Kind::detr);
}

}  // namespace

ClassMap::ClassMap(const Plan& plan, bool skips_first) {
  const Decoding& decoding = plan.recipe.decoding;
  const int64_t skipped = skips_first ? 1 : 0;
  for (auto place = static_cast<size_t>(skipped); place < plan.dataset.classes.size(); ++place) {
    const int64_t number = gives_dataset_ids(decoding) ? parse_integer(plan.dataset.classes[place].id).value_or(-1)
                                                       : static_cast<int64_t>(place) - skipped;
    places_[number + decoding.first_class] = place;
  }
}

std::optional<size_t> ClassMap::find(double label) const {
  const auto found = places_.find(std::llrint(label));
  return found == places_.end() ? std::nullopt : std::optional(found->second);
}

std::optional<size_t> ClassMap::place_of(double label) {
  const auto place = find(label);
  ++(place ? known_ : unknown_);
  return place;
}

void ClassMap::add_note(const std::string& backend, std::vector<std::string>& notes) const {
  if (known_ + unknown_ == 0) notes.push_back(backend + " detects nothing at all.");
  if (unknown_ == 0) return;
  notes.push_back(fmt::format(
      "{} of the {} boxes of {} have a class that the dataset lacks, and are left out. If that is many, check "
      "`class_ids` and `first_class` under `decode`.",
      unknown_, known_ + unknown_, backend));
}

// A model that was trained on YOLO's export of a Roboflow project has no class for the parent, and one that was trained
// on this file has. The first has no class as high as the last category, and the second is never sure of a parent.
bool skips_parent_class(const Plan& plan, const std::vector<Instance>& found) {
  const Decoding& decoding = plan.recipe.decoding;
  if (!plan.dataset.has_parent_class || gives_dataset_ids(decoding) || found.empty()) return false;
  if (decoding.dataset_ids) return true;
  const int64_t last = decoding.first_class + std::ssize(plan.dataset.classes) - 1;
  const bool counts_parent = std::ranges::count(found, last, &Instance::category) > 0;
  const bool skips_parent = std::ranges::any_of(found, [&](const Instance& each) {
    return each.category == decoding.first_class && each.score >= confident_score;
  });
  if (counts_parent == skips_parent)
    fail_input(
        "the first category of {}, '{}', is the parent of the others and has no annotation, and the detections do not "
        "show whether the model counts it. Under `decode`, set `class_ids: dataset` if it does, and `class_ids: index` "
        "if not",
        plan.recipe.labels.string(), plan.dataset.classes.front().name);
  return skips_parent;
}

}  // namespace twinrun
