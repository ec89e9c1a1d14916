#include "repair/search.h"

#include <algorithm>

#include <fmt/format.h>

#include "core/fail.h"
#include "core/progress.h"
#include "core/text.h"
#include "diagnosis/locate/neighbours.h"
#include "graph/facts.h"

namespace twinrun::repair {
namespace {

// Each trial costs as much as one locate.
constexpr size_t most_trials = 64;
// A proof that fails hands its samples to the search, and the next one makes others.
constexpr size_t most_proofs = 3;

bool share_a_name(const std::vector<std::string>& a, const std::vector<std::string>& b) {
  return std::ranges::find_first_of(a, b) != a.end();
}

std::string identity_of(const Fault& fault) {
  return fmt::format("{} {} {} {}", fault.side, static_cast<int>(fault.place), fault.key, join(fault.nodes, " "));
}

// Whether `later` shows that a change at these nodes has not cured `fault`, or has done harm.
bool undoes(const Fault& later, const Fault& fault, const std::vector<std::string>& touched,
            const std::vector<Fault>& earlier) {
  if (identity_of(later) == identity_of(fault)) return true;
  if (later.place == FaultPlace::whole ||
      (!share_a_name(later.nodes, touched) && !share_a_name(later.nodes, fault.nodes)))
    return false;
  // A runtime may fuse the nodes of a rewrite, or of the original, in a faulty way. That has a repair of its own.
  if (later.place != FaultPlace::model && fault.place == FaultPlace::model) return false;
  if (later.place == FaultPlace::fusion && fault.place == FaultPlace::kernel) return false;
  return std::ranges::none_of(earlier, [&](const Fault& each) { return identity_of(each) == identity_of(later); });
}

}  // namespace

RepairSearch::RepairSearch(const Examination& found, CompareOptions options, fs::path output)
    : found_(found),
      options_(std::move(options)),
      output_(std::move(output)),
      is_own_reference_(found.set.runs.front().precisions.same_model),
      model_(graph::Model::load(found.set.runs.front().check_runs.front().test->side().model)),
      samples_(found.set.samples) {}

bool RepairSearch::run() {
  if (search()) return true;
  check_disk_held(start_);
  return false;
}

bool RepairSearch::search() {
  while (true) {
    const Verdict verdict = examination().verdict();
    if (verdict == Verdict::match) {
      if (prove()) return true;
      if (proofs_ == most_proofs || examination().has_error() || proof_samples_.samples.empty()) return false;
    } else if (verdict != Verdict::mismatch || (!repair_together() && !repair_one() && !start_again())) {
      break;
    }
  }
  if (trials_ >= most_trials) notes_.push_back(fmt::format("The search stopped after {} trials.", trials_));
  return false;
}

std::optional<RepairSearch::Attempt> RepairSearch::attempt(const Fault& fault, const Candidate& candidate) const {
  try {
    graph::Draft draft(model_);
    const auto change = candidate(draft);
    if (!change) return std::nullopt;
    const graph::Model changed = draft.finish();
    const std::vector<std::string> added = graph::nodes_not_in(changed, model_);
    std::vector<std::string> nodes = fault.nodes.empty() ? graph::nodes_not_in(model_, changed) : fault.nodes;
    if (nodes.empty()) nodes = added;
    std::vector<std::string> shown = added;
    if (added.empty()) shown = nodes;
    return Attempt{&fault,
                   &candidate,
                   changed,
                   {to_string(change->kind), nodes, change->detail, among_neighbours(model_, nodes),
                    among_neighbours(changed, shown)}};
  } catch (const std::exception&) {
    return std::nullopt;  // The change cannot be made to this model.
  }
}

// Many faults of one model are usually alike, and one trial of all their first candidates saves one for each.
bool RepairSearch::repair_together() {
  std::vector<Attempt> attempts;
  std::vector<std::string> nodes;
  const std::vector<Fault>& faults = examination().faults;
  const auto is_open = [&](const Fault& fault) {
    return !fault.nodes.empty() && !hopeless_.contains(identity_of(fault));
  };
  if (trials_ >= most_trials || std::ranges::count_if(faults, is_open) < 2 || faults.front().place == FaultPlace::whole)
    return false;
  for (const Fault& fault : faults) {
    if (!is_open(fault) || share_a_name(fault.nodes, nodes)) continue;
    for (const Candidate& candidate : fault.candidates) {
      auto made = attempt(fault, candidate);
      if (!made) continue;
      if (attempts.empty() || made->repair.kind == attempts.front().repair.kind) attempts.push_back(std::move(*made));
      nodes.insert(nodes.end(), fault.nodes.begin(), fault.nodes.end());
      break;
    }
  }
  if (attempts.size() < 2) return false;
  try {
    graph::Draft draft(model_);
    for (const Attempt& each : attempts) (*each.candidate)(draft);
    return keep_if_cured(draft.finish(), attempts);
  } catch (const std::exception&) {
    return false;  // The changes get in each other's way.
  }
}

bool RepairSearch::repair_one() {
  for (const Fault& fault : examination().faults) {
    if (hopeless_.contains(identity_of(fault))) continue;
    for (const Candidate& candidate : fault.candidates) {
      if (trials_ >= most_trials) return false;
      const auto made = attempt(fault, candidate);
      if (made && keep_if_cured(made->model, {*made})) return true;
    }
    hopeless_.insert(identity_of(fault));
  }
  return false;
}

bool RepairSearch::keep_if_cured(const graph::Model& model, const std::vector<Attempt>& attempts) {
  report_progress(options_.settings.progress, "Trying a repair", ++trials_);
  auto folder = std::make_unique<Scratch>();
  const fs::path file = folder->path() / output_.filename();
  graph::save_as_read(model, file);
  std::unique_ptr<Examination> after;
  try {
    after = examine(file, options_, samples_, resized_, is_own_reference_);
  } catch (const Error&) {
    return false;  // The changed model does not take the samples.
  }
  // A mismatch that nothing explains may be the same fault still.
  const auto is_lead = [](const Fault& fault) { return fault.place != FaultPlace::whole || !fault.candidates.empty(); };
  if (after->has_error() || (after->verdict() != Verdict::match && std::ranges::none_of(after->faults, is_lead)))
    return false;
  for (const Attempt& each : attempts) {
    const std::vector<std::string> touched = graph::nodes_not_in(each.model, model_);
    if (std::ranges::any_of(after->faults, [&](const Fault& later) {
          return undoes(later, *each.fault, touched, examination().faults);
        }))
      return false;
  }
  for (const Attempt& each : attempts) {
    // One change may cure several faults.
    const auto same = std::ranges::find(repairs_, each.repair.detail, &Repair::detail);
    if (same == repairs_.end()) {
      repairs_.push_back(each.repair);
    } else {
      std::ranges::copy(each.repair.nodes, std::back_inserter(same->nodes));
    }
  }
  model_ = model;
  latest_ = std::move(after);
  folder_ = std::move(folder);
  return true;
}

// A repair that was chosen on too few samples may stand in the way, as when a Relu had nothing to do on them.
bool RepairSearch::start_again() {
  if (proofs_ == 0 || trials_ >= most_trials || std::exchange(has_started_again_, true)) return false;
  const fs::path& file = found_.set.runs.front().check_runs.front().test->side().model;
  auto again = examine(file, options_, samples_, resized_, is_own_reference_);
  if (again->verdict() != Verdict::mismatch || again->has_error()) return false;
  latest_ = std::move(again);
  model_ = graph::Model::load(file);
  repairs_.clear();
  hopeless_.clear();
  return true;
}

bool RepairSearch::add_new_samples() {
  proof_samples_ = new_samples(examination().set, found_.set.samples, options_, rounds_++);
  proof_samples_.add_to(samples_);
  // Each round has the same sizes.
  resized_.assign(proof_samples_.resized().begin(), proof_samples_.resized().end());
  return !proof_samples_.samples.empty();
}

std::unique_ptr<Examination> RepairSearch::examine_unchanged() {
  if (!add_new_samples()) return nullptr;
  return examine(found_.set.runs.front().check_runs.front().test->side().model, options_, samples_, resized_, false);
}

void RepairSearch::start_from(const Examination& examination) { first_ = &examination; }

// Other repairs come from the original or the specification. A correction comes from the samples alone, and no samples
// can show that it holds for every value of an input that the test model ignores.
std::vector<std::string> RepairSearch::inputs_in_doubt() const {
  if (std::ranges::count(repairs_, to_string(RepairKind::correction), &Repair::kind) == 0) return {};
  const auto& original = found_.set.runs.front().check_runs.front().reference->side().graph;
  std::set<std::string> names(proof_samples_.unvaried.begin(), proof_samples_.unvaried.end());
  for (const std::string& name : graph::unread_inputs(model_)) names.insert(name);
  for (const std::string& name : original ? graph::unread_inputs(*original) : std::vector<std::string>())
    names.erase(name);
  return {names.begin(), names.end()};
}

bool RepairSearch::prove() {
  report_progress(options_.settings.progress, "Proving the repair");
  ++proofs_;
  if (!add_new_samples()) {
    notes_.emplace_back(
        "No new sample that the reference takes could be made from the given ones, so nothing is proved.");
    return false;
  }
  auto folder = std::make_unique<Scratch>();
  const fs::path file = folder->path() / output_.filename();
  graph::save_as_read(model_, file);
  latest_ = examine(file, options_, samples_, resized_, is_own_reference_);
  folder_ = std::move(folder);
  if (latest_->verdict() != Verdict::match) return false;
  if (const auto& far_off = latest_->far_off) {
    notes_.push_back(
        fmt::format("After these changes '{}' is still off by {}, where a plain conversion is off by {}. That is no "
                    "repair: quantize the original again, as twinrun quantize does.",
                    far_off->output, percent_text(far_off->error), percent_text(far_off->plain_error)));
    proofs_ = most_proofs;
    return false;
  }
  if (const std::vector<std::string> doubted = inputs_in_doubt(); !doubted.empty()) {
    notes_.push_back(fmt::format(
        "The correction was fitted to the samples, and it may stand for {}, which the test model never reads or the "
        "proof could not vary. Export the model so that it uses all inputs, or give samples that differ there.",
        quoted_list(doubted)));
    proofs_ = most_proofs;
    return false;
  }
  check_disk_held(start_);
  graph::save_as_read(model_, output_);
  return true;
}

}  // namespace twinrun::repair
