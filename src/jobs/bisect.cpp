// The bisect job.
#include "twinrun/bisect.h"

#include <algorithm>

#include "checks/conclude.h"
#include "core/fail.h"
#include "core/progress.h"
#include "core/rounding.h"
#include "core/text.h"
#include "data/provenance.h"
#include "diagnosis/investigation.h"
#include "diagnosis/release_search.h"
#include "execution/remembered_runs.h"
#include "jobs/compare.h"
#include "runtime/built_ins.h"
#include "runtime/registry.h"
#include "runtime/spec.h"
#include "store/releases.h"
#include "verdict/policy.h"

namespace twinrun {
namespace {

constexpr size_t most_reason_bytes = 200;

void require_releases(const BackendSpec& spec) {
  std::vector<std::string> names;
  for (const BuiltIn& each : built_ins()) {
    if (!each.distributions.empty()) names.push_back(each.name);
  }
  if (std::ranges::count(names, spec.name) == 0)
    fail_input("bisect installs the releases of {}, and the test side is {}. Name one of those with --test",
               join(names, ", "), spec.name);
  for (const char* key : {"version", "lib", "host"}) {
    if (spec.option(key))
      fail_input(
          "bisect chooses the release of {} itself, on this machine, so --test takes no {}=. Use --from and --to",
          spec.name, key);
  }
}

std::vector<std::string> releases_in_range(const BackendSpec& spec, const BisectOptions& options) {
  const std::vector<std::string> all = store::list_releases(spec, options.locate.compare.settings);
  const auto place_of = [&](const char* flag, const std::string& version, const std::string& otherwise) {
    // To pip, 1.20 is 1.20.0.
    const auto found = std::ranges::find_if(all, [&](const std::string& each) {
      return each == (version.empty() ? otherwise : version) || each == version + ".0";
    });
    if (found == all.end())
      fail_input("{} {}: pip finds no wheel of that release of {} for this Python. It has {}", flag, version, spec.name,
                 join(all, ", "));
    return found;
  };
  const auto from = place_of("--from", options.from, all.front());
  const auto to = place_of("--to", options.to, all.back());
  if (from == to) fail_input("there is only the release {} to try. Give a wider range with --from and --to", *from);
  return {std::min(from, to), std::max(from, to) + 1};
}

std::string why_undecided(const Comparison& comparison) {
  const std::vector<std::string> caveats = caveats_of(comparison);
  return first_line(comparison.error  ? comparison.error->message
                    : caveats.empty() ? ""
                                      : caveats.front(),
                    most_reason_bytes);
}

// Null if the comparison has no outputs.
const OutputResult* furthest_output(const Comparison& comparison) {
  if (comparison.checks.empty() || comparison.checks.front().outputs.empty()) return nullptr;
  return &*std::ranges::max_element(comparison.checks.front().outputs, {}, &OutputResult::relative_l2);
}

// As a clause about the output's error.
std::string why_accepted(const OutputResult& output) {
  if (output.bound == "tolerance") return "the given tolerance allows";
  return output.verdict == Verdict::match && output.noise_ratio && *output.noise_ratio <= output.noise_limit
             ? "rounding at this precision explains"
             : "is no mismatch";
}

// Below fp32 or with a tolerance a match allows much, and a user may well notice a change within it. `reasons` has
// why_accepted() for each version.
void note_change_within_match(BisectResult& result, const std::map<std::string, std::string>& reasons) {
  const TriedRelease* last = nullptr;
  for (const TriedRelease& each : result.releases) {
    if (each.verdict != Verdict::match || !each.error) continue;
    const TriedRelease* before = std::exchange(last, &each);
    if (before == nullptr) continue;
    const auto [low, high] = std::minmax(*before->error, *each.error);
    if (high > policy::noise_limit * std::max(low, policy::noise_limit * rounding_unit(Precision::fp32)))
      result.notes.push_back(
          fmt::format("The answers do change between {} and {}: the error goes from {:.2g} to {:.2g}, which {}. "
                      "With a tolerance between the two, such as --atol, bisect follows that change.",
                      before->version, each.version, *before->error, *each.error,
                      reasons.at(*each.error == high ? each.version : before->version)));
  }
}

// The reference stays open from one release to the next.
class Bisection {
 public:
  explicit Bisection(const BisectOptions& options) : options_(options.locate.compare) {
    if (options_.tests.size() > 1)
      fail_input("bisect tries the releases of one back end, and --test names {}", options_.tests.size());
    if (!options_.tests.empty()) require_releases(parse_backend(options_.tests.front()));
    const Sides sides = open_sides(options_);
    for (const PendingSide& each : sides) {
      if (each.error) throw Error(*each.error);
    }
    reference_ = sides.front().side.value();
    reference_.backend = with_remembered_runs(reference_.backend);
    test_ = sides.back().side.value();
    text_ = options_.tests.empty() ? test_.spec.name : options_.tests.front();
    require_releases(test_.spec);
    versions_ = releases_in_range(test_.spec, options);
  }

  BisectResult search(bool prefers_oldest) {
    ReleaseSearch search{.count = versions_.size(), .installed = installed(), .prefers_oldest = prefers_oldest};
    BisectResult result{.backend = test_.spec.name, .candidates = versions_.size(), .provenance = this_machine()};
    std::map<size_t, TriedRelease> tried;
    while (const auto index = search.next()) search.tried[*index] = (tried[*index] = attempt(*index)).verdict;
    for (const auto& [index, release] : tried) {
      result.releases.push_back(release);
      if (is_decisive(release.verdict) && result.verdict != Verdict::mismatch) result.verdict = release.verdict;
    }
    // An old release may be too old for the model. The newest has no such excuse.
    if (result.verdict == Verdict::match && !is_decisive(result.releases.back().verdict))
      result.verdict = Verdict::inconclusive;
    note_change_within_match(result, reasons_);
    const auto changes = search.changes();
    if (changes.empty()) return result;
    const auto [before, after] = changes.front();
    result.change = {versions_[before], versions_[after], {&versions_[before] + 1, &versions_[after]}};
    for (const auto& [from, to] : std::span(changes).subspan(1))
      result.notes.push_back(fmt::format("The verdict changes elsewhere too. --from {} --to {} finds where.",
                                         versions_[from], versions_[to]));
    const bool has_broken = search.tried[after] == Verdict::mismatch;
    sound_ = has_broken ? before : after;
    faulty_ = has_broken ? after : before;
    return result;
  }

  void locate_change(BisectResult& result, ReproWriter* repro) {
    report_progress(options_.settings.progress, "Locating");
    CompareOptions between = options_;
    between.model = between.test_model = test_.model;
    between.reference = spec_of(sound_);
    between.tests = {spec_of(faulty_)};
    // These name the outputs of the original.
    if (!same_model(reference_, test_))
      between.criteria = {.precision = options_.criteria.precision, .tolerance = options_.criteria.tolerance};
    const auto pending = [](const ModelOnBackend& side) { return PendingSide{side.label, side}; };
    std::optional<ComparisonSet> set =
        compare_sides({pending(loaded_.at(sound_)), pending(loaded_.at(faulty_))}, between, samples_);
    if (const Comparison& direct = set->runs.front().comparison; direct.verdict != Verdict::mismatch) {
      const std::string why = direct.verdict == Verdict::match ? "" : " " + why_undecided(direct);
      result.notes.push_back(fmt::format("{} {} {} itself, so it was compared with the reference again.{}",
                                         versions_[faulty_],
                                         direct.verdict == Verdict::match   ? "matches"
                                         : direct.verdict == Verdict::error ? "could not be compared with"
                                                                            : "gives no verdict against",
                                         versions_[sound_], why));
      between.reference = options_.reference;
      set.emplace(compare_release(faulty_));
      if (set->runs.front().comparison.verdict != Verdict::mismatch)
        result.notes.push_back(
            fmt::format("That run did not repeat the mismatch of {}, so nothing was located.", versions_[faulty_]));
    }
    investigate(*set, *set->options, {.locates = true, .repro = repro});
    result.located = summarize("bisect", *set, between);
    result.provenance = result.located->provenance;
  }

 private:
  std::string spec_of(size_t index) const { return with_option(text_, {"version", versions_[index]}); }

  std::optional<size_t> installed() const {
    const std::string version = split(probe_backend(test_.spec, options_.settings.timeout_s).version, "- ").front();
    const auto found = std::ranges::find(versions_, version);
    return found == versions_.end() ? std::nullopt : std::optional(found - versions_.begin());
  }

  ComparisonSet compare_release(size_t index) {
    PendingSide test = open_side(test_.model, spec_of(index), false, options_.settings);
    if (test.side) test.side->memory = test_.memory;
    return compare_sides({{reference_.label, reference_}, test}, options_, std::nullopt);
  }

  TriedRelease attempt(size_t index) {
    // Each step of a comparison is told under the release's name.
    const Progress plain = options_.settings.progress;
    const std::string title = fmt::format("{} {}, try {}", test_.spec.name, versions_[index], ++tries_);
    options_.settings.progress = [plain, title](std::string_view step, size_t done, size_t total) {
      report_progress(plain, fmt::format("{}: {}", title, step), done, total);
    };
    const ComparisonSet set = compare_release(index);
    options_.settings.progress = plain;
    const Comparison& comparison = set.runs.front().comparison;
    if (comparison.error && comparison.error->backend == reference_.label) throw Error(*comparison.error);
    if (!is_decisive(comparison.verdict)) return {versions_[index], comparison.verdict, why_undecided(comparison)};
    // The loaded side knows how its layout was fitted to the original's. Its workers need not wait meanwhile.
    ModelOnBackend& side = loaded_.emplace(index, set.sides->back().runner->side()).first->second;
    side.backend = backend_for(side.spec, options_.settings);
    if (set.pass->kind() == PassKind::samples) samples_ = set.samples;
    const OutputResult* furthest = furthest_output(comparison);
    if (furthest == nullptr) return {versions_[index], comparison.verdict};
    reasons_[versions_[index]] = why_accepted(*furthest);
    return {versions_[index], comparison.verdict, "", furthest->relative_l2};
  }

  CompareOptions options_;
  ModelOnBackend reference_;
  ModelOnBackend test_;
  std::string text_;  // The test side's spec.
  std::vector<std::string> versions_;
  size_t tries_ = 0;
  std::map<size_t, ModelOnBackend> loaded_;
  std::map<std::string, std::string> reasons_;
  std::optional<Samples> samples_;
  size_t sound_ = 0;  // This and the next are the two releases of the change.
  size_t faulty_ = 0;
};

}  // namespace

BisectResult bisect(const BisectOptions& options) {
  const auto repro = options.locate.repro.empty() ? nullptr : std::make_unique<ReproWriter>(options.locate.repro);
  Bisection bisection(options);
  // Whoever names a release to start from asks what came after it. Anyone else wants to know what to upgrade to.
  BisectResult result = bisection.search(!options.from.empty());
  if (result.change) bisection.locate_change(result, repro.get());
  if (repro) repro->publish();
  return result;
}

}  // namespace twinrun
