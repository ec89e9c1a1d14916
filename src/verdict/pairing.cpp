#include "verdict/pairing.h"

#include <algorithm>
#include <array>
#include <set>

#include "core/arrays.h"
#include "core/fail.h"
#include "core/text.h"
#include "formats/trtexec.h"

namespace twinrun {
namespace {

using Names = std::vector<std::string>;

bool has(const Names& names, const std::string& name) { return std::ranges::count(names, name) > 0; }

// Nested outputs are named with dots, so "boxes" also covers "boxes.0" and "boxes.1".
bool is_under(const std::string& name, const std::string& parent) {
  return name == parent || name.starts_with(parent + ".");
}

// An exporter that is given no names uses the numbers of its tensors, which shift with any change to the model. One
// that both sides have is then a coincidence.
bool are_renumbered(const Names& reference, const Names& test) {
  const auto is_number = [](const std::string& name) { return parse_integer(name).has_value(); };
  return reference.size() == test.size() && std::ranges::all_of(reference, is_number) &&
         std::ranges::all_of(test, is_number) && !std::ranges::is_permutation(reference, test);
}

void check_names(const Names& reference, const Names& test, const Criteria& criteria) {
  const auto require = [](const Names& names, const std::string& name, std::string_view flag, std::string_view side) {
    if (!has(names, name)) fail_input("{} names output '{}', and the {} has {}", flag, name, side, quoted_list(names));
  };
  for (const auto& [from, to] : criteria.output_map) {
    require(reference, from, "--map", "reference");
    require(test, to, "--map", "test side");
  }
  for (const auto& [name, tolerance] : criteria.output_tolerances) require(reference, name, "a tolerance", "reference");
  for (const std::string& name : criteria.ignored_outputs) {
    const auto is_meant = [&](const std::string& output) { return is_under(output, name); };
    if (name != pooler_output && std::ranges::none_of(test, is_meant) && std::ranges::none_of(reference, is_meant))
      require(reference, name, "--ignore-output", "reference");
  }
}

}  // namespace

std::string to_string(PairedBy by) {
  constexpr std::array names = {"map", "name", "position"};
  return names.at(static_cast<size_t>(by));
}

Pairing pair_outputs(const Names& reference, const Names& test, const Criteria& criteria) {
  check_names(reference, test, criteria);
  std::map<std::string, Pair> found;
  std::set<std::string> taken;
  const auto add = [&](const Pair& pair) {
    found.emplace(pair.reference, pair);
    taken.insert(pair.test);
  };
  for (const auto& [from, to] : criteria.output_map) add({from, to, PairedBy::map});
  const bool has_names = !are_renumbered(reference, test);
  for (const std::string& name : reference) {
    if (has_names && !found.contains(name) && !taken.contains(name) && has(test, name))
      add({name, name, PairedBy::name});
  }
  // Either side may be a dump of trtexec, which rewrites names, and whose files are not in the model's order.
  const auto add_if_free = [&](const std::optional<std::string>& ours, const std::optional<std::string>& theirs) {
    if (has_names && ours && theirs && !found.contains(*ours) && !taken.contains(*theirs))
      add({*ours, *theirs, PairedBy::name});
  };
  for (const std::string& name : test) {
    if (!taken.contains(name)) add_if_free(name_dumped_as(name, reference), name);
  }
  for (const std::string& name : reference) {
    if (!found.contains(name)) add_if_free(name, name_dumped_as(name, test));
  }
  Names left = reference;
  Names right = test;
  std::erase_if(left, [&](const std::string& name) { return found.contains(name); });
  std::erase_if(right, [&](const std::string& name) { return taken.contains(name); });
  const auto is_ignored = [&](const std::string& name) {
    return std::ranges::any_of(criteria.ignored_outputs,
                               [&](const std::string& parent) { return is_under(name, parent); });
  };
  if (left.size() != right.size()) {
    std::erase_if(left, is_ignored);
    std::erase_if(right, is_ignored);
  }
  // With different counts, position says nothing about which belong together.
  if (left.size() == right.size()) {
    for (size_t i = 0; i < left.size(); ++i) add({left[i], right[i], PairedBy::position});
    left.clear();
    right.clear();
  }

  Pairing pairing{.unpaired_reference = left, .unpaired_test = right};
  for (const std::string& name : reference) {
    const auto entry = found.extract(name);
    if (entry && !is_ignored(name) && !is_ignored(entry.mapped().test)) pairing.pairs.push_back(entry.mapped());
  }
  return pairing;
}

Tensors as_reference_names(const Tensors& test, const Pairing& pairing) {
  Tensors renamed;
  for (const Pair& pair : pairing.pairs) renamed.push_back({pair.reference, at(test, pair.test)});
  return renamed;
}

}  // namespace twinrun
