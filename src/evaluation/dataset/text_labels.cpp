#include "evaluation/dataset/text_labels.h"

#include <algorithm>
#include <cmath>

#include "core/fail.h"
#include "core/text.h"
#include "formats/table.h"

namespace twinrun {
namespace {

// pandas writes whole numbers as 1.0 if the column ever had a gap, and JSON may have true and false.
std::optional<int64_t> label_number(const std::string& label) {
  const std::string word = lowercase(label);
  if (word == "true" || word == "false") return word == "true" ? 1 : 0;
  const auto number = number_in(label);
  if (!number || *number != std::round(*number) || std::abs(*number) > INT32_MAX) return std::nullopt;
  return static_cast<int64_t>(*number);
}

std::optional<int64_t> place_of_label(const std::string& label, const std::vector<std::string>& names) {
  auto found = std::ranges::find(names, label);
  if (found == names.end()) found = std::ranges::find(names, lowercase(label), lowercase);
  return found == names.end() ? std::nullopt : std::optional<int64_t>(found - names.begin());
}

void number_labels(Plan& plan, std::vector<std::string> names) {
  const Recipe& recipe = plan.recipe;
  if (!recipe.classes.empty()) names = recipe.classes;
  name_classes(plan.dataset, names, 0);
  if (!plan.dataset.has_labels) return;
  for (Item& item : plan.dataset.items) {
    const auto place = recipe.label_kind == LabelKind::index ? std::nullopt : place_of_label(item.label_text, names);
    auto number = recipe.label_kind == LabelKind::name ? std::nullopt : label_number(item.label_text);
    if (number) *number += recipe.label_offset;
    if (place && number && place != number && number_in(item.label_text))
      fail_input(
          "the classes have numbers as names, so the label {} may be a name or a place in their list, which "
          "differ. Say which with `label_kind: name` or `label_kind: index`",
          item.label_text);
    if (!place && !number)
      fail_input(
          "{} of {} has the label '{}', and the model's classes are {}. Use those or their numbers, or list "
          "your names in the model's order under `classes`",
          item.name, recipe.data.string(), item.label_text, quoted_list(names));
    item.labels = {place ? *place : *number};
  }
}

}  // namespace

void settle_text_task(Plan& plan, Task task, std::vector<std::string> classes) {
  plan.dataset.task = task;
  if (task == Task::text_classification) number_labels(plan, std::move(classes));
  // A text is its own label for a language model.
  if (task == Task::language_model || task == Task::embedding) plan.dataset.has_labels = task == Task::language_model;
}

}  // namespace twinrun
