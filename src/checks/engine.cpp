#include "checks/engine.h"

#include <algorithm>
#include <future>

#include <fmt/format.h>
#include <sys/resource.h>
#include <unistd.h>

#include "checks/classical.h"
#include "checks/conclude.h"
#include "checks/detections.h"
#include "checks/mapped_reference.h"
#include "checks/nodes.h"
#include "checks/other_inputs.h"
#include "checks/other_shapes.h"
#include "checks/outputs.h"
#include "checks/pairs.h"
#include "checks/self_checks.h"
#include "checks/shipped.h"
#include "checks/unreached.h"
#include "checks/unstated_precision.h"
#include "checks/weights.h"
#include "data/provenance.h"
#include "evaluation/preprocess/video_inputs.h"
#include "model/folder.h"
#include "passes/folder_options.h"
#include "passes/metadata_options.h"

namespace twinrun {
namespace {

// Takes one pair through its plan. `perturber` is the reference's own, and is null for saved tensors.
class Checker {
 public:
  Checker(ComparisonRun& run, Pass& pass, const CompareOptions& options, std::shared_ptr<Perturber> perturber)
      : run_(run),
        plan_(run.plan),
        pass_(pass),
        options_(options),
        perturber_(std::move(perturber)),
        weights_(std::in_place, run, pass, options.settings) {}

  // The checks that the first run of the pass feeds.
  std::vector<CheckRun*> begin() {
    if (run_.check_runs.empty()) return {};
    // Where it is known that the yardstick will be asked for, it shares that run.
    if (plan_.is_open(CheckKind::yardstick) && (is_only_lowered() || is_unseen())) add_yardstick(run_, perturber_);
    if (lacks_precision()) add_precision_trials(run_);
    std::vector<CheckRun*> fed;
    for (CheckRun& each : run_.check_runs) fed.push_back(&each);
    CheckRun& configured = run_.check_runs.front();
    if (plan_.is_open(CheckKind::boxes))
      configured.on_outputs = std::bind_front(&DetectionsCheck::add, &detections_.emplace(configured));
    if (auto* tokens = dynamic_cast<TokenPass*>(&pass_)) {
      self_checks_.emplace(run_, *tokens);
    } else if (configured.test) {
      const ModelOnBackend& test = configured.test->side();
      coverage_.emplace(
          test, test.graph ? std::optional(on_reference_runtime(configured.reference->side(), test, options_.settings))
                           : std::nullopt);
    }
    return fed;
  }

  void on_inputs(const Tensors& inputs) {
    if (coverage_) coverage_->add(inputs);
  }

  void on_prompts(const CheckRun& check_run, std::vector<FollowedPrompt>& prompts) {
    if (self_checks_ && &check_run == &run_.most_precise_run()) self_checks_->add(prompts);
  }

  // After that run.
  void finish() {
    if (!run_.check_runs.empty()) {
      run_.check_runs.front().on_outputs = nullptr;
      pass_.describe(run_.check_runs.front(), run_.comparison);
      if (const CheckRun& sides = run_.check_runs.front();
          sides.test && (sides.reference->side().metadata || sides.test->side().metadata))
        plan_.settle(CheckKind::labels, [&] { return check_class_names(run_); });
      std::optional<ShippedChecks> shipped;
      if (run_.covers_files) shipped.emplace(run_, pass_, options_);
      if (lacks_precision()) plan_.settle(CheckKind::as_configured, [&] { return name_fitting_precision(run_); });
      // What is said of an output depends on whether the layers are sound, so those come first.
      if (!proved_run(run_).error) prove();
      if (!run_.most_precise_run().error) settle_weights();
      excuse_by_size();
      settle_fed_checks();
      settle_further_checks();
      if (shipped) shipped->settle();
      if (detections_) plan_.settle(CheckKind::boxes, [&] { return detections_->outcome(run_, pass_.samples()); });
      keep_error();
      if (coverage_) std::ranges::copy(coverage_->unreached(), std::back_inserter(run_.comparison.unreached));
    }
    conclude(run_, options_.criteria, pass_.kind() == PassKind::stream ? 1 : pass_.samples().size());
  }

 private:
  bool lacks_precision() const {
    return run_.test_capabilities.is_served && !options_.criteria.precision &&
           !run_.check_runs.front().rule().has_whole_tolerance();
  }

  // The model itself is judged at fp32, and only the runtime's own choice needs a proof.
  bool is_only_lowered() { return &proved_run(run_) != &run_.most_precise_run(); }

  bool is_unseen() {
    const CheckRun& proved = proved_run(run_);
    return !proved.test || why_unseen(TraceSource::of(*proved.reference), TraceSource::of(*proved.test));
  }

  bool is_decided(CheckKind kind) const {
    const CheckOutcome* outcome = plan_.outcome_of(kind);
    const auto* open = outcome != nullptr ? std::get_if<Unanswered>(outcome) : nullptr;
    return outcome != nullptr && (open == nullptr || open->broke);
  }

  void settle_yardstick() {
    plan_.settle(CheckKind::yardstick, [&] {
      if (run_.find_check(CheckKind::yardstick) == nullptr) pass_.run({&add_yardstick(run_, perturber_)}, {});
      return judge_yardstick(*run_.find_check(CheckKind::yardstick));
    });
  }

  // The layers are the stronger proof. For a model that has matched at fp32 the yardstick is enough, and far cheaper.
  void prove() {
    const CheckRun& proved = proved_run(run_);
    const bool has_failed = !run_.most_precise_run().accumulator.failed_samples().empty();
    if (const std::string& format = run_.precisions.test.unknown_format;
        !format.empty() && !run_.precisions.same_model) {
      for (const CheckKind kind : {CheckKind::nodes, CheckKind::yardstick})
        plan_.settle(kind, [&] {
          return Unanswered{fmt::format("The test model has {}, whose rounding twinrun does not know.", format),
                            "--quick accepts the outputs alone."};
        });
      return;
    }
    if (is_only_lowered()) {
      if (has_failed || !proved.accumulator.failed_samples().empty()) return;
      settle_yardstick();
      if (is_decided(CheckKind::yardstick)) return;
    }
    plan_.settle(CheckKind::nodes,
                 [&] { return check_nodes(run_, pass_, proved, weights_.value(), options_.settings); });
    const CheckOutcome* nodes = plan_.outcome_of(CheckKind::nodes);
    if (nodes != nullptr && !std::holds_alternative<Unanswered>(*nodes)) {
      // Sound layers do not prove that rounding ruined an output, since the runtime may have added to its error.
      const bool is_doubtful = proved.accumulator.is_ruined() && !run_.precisions.same_model &&
                               std::ranges::count(run_.nodes.causes, CauseKind::lossy, &ProvedCause::kind) == 0;
      const Verdict of_layers = std::holds_alternative<Failed>(*nodes) ? Verdict::mismatch
                                : is_doubtful                          ? Verdict::inconclusive
                                                                       : Verdict::match;
      for (CheckRun& each : run_.check_runs) each.accumulator.set_nodes_verdict(of_layers);
    }
    const bool is_proof_settled = is_decided(CheckKind::nodes) && pass_.kind() != PassKind::saved;
    if (!is_proof_settled && !has_failed) settle_yardstick();
  }

  void settle_weights() {
    plan_.settle(CheckKind::weights, [&] { return weights_.value().outcome(); });
    weights_.reset();
    if (!plan_.has_ended_as<Failed>(CheckKind::weights)) return;
    std::erase_if(run_.nodes.causes, [](const ProvedCause& cause) { return cause.kind == CauseKind::lossy; });
    for (CheckRun& each : run_.check_runs) each.accumulator.set_nodes_verdict(Verdict::mismatch);
  }

  // The noise of a quantized model has nothing of what its ranges clip. So where no layer is at fault, the size of an
  // output's error alone is no reason for a mismatch.
  void excuse_by_size() {
    if (pass_.kind() != PassKind::samples || !run_.precisions.only_test_is_quantized() || plan_.has_failed() ||
        plan_.outcome_of(CheckKind::nodes) == nullptr || options_.quick)
      return;
    const bool is_sound = plan_.has_ended_as<Passed>(CheckKind::nodes);
    const auto is_real = [](const NamedTensor& input) { return is_float(input.tensor.dtype()); };
    const bool may_leave_ranges = pass_.samples().seeded && (!is_sound || run_.nodes.has_clipping) &&
                                  std::ranges::any_of(pass_.samples().at(0).tensors, is_real);
    const auto is_lossy = [](const ProvedCause& cause) { return cause.kind == CauseKind::lossy; };
    for (CheckRun& each : run_.check_runs) {
      if (is_sound && std::ranges::any_of(run_.nodes.causes, is_lossy)) each.accumulator.excuse(Excuse::sound_layers);
      if (may_leave_ranges) each.accumulator.excuse(Excuse::seeded_inputs);
    }
  }

  void settle_fed_checks() {
    for (const CheckKind kind : {CheckKind::as_configured, CheckKind::export_only, CheckKind::own_precision}) {
      plan_.settle(kind, [&] { return judge_outputs(run_, *run_.find_check(kind)); });
      if (kind == CheckKind::as_configured)
        plan_.settle(CheckKind::full_precision, [&] { return judge_rerun(run_, options_.criteria); });
    }
    if (run_.most_precise_run().error) return;
    if (const auto& sequence = run_.comparison.sequence) {
      plan_.settle(CheckKind::divergence, [&, has_failed = run_.first_wrong_steps() != nullptr] {
        return judge_divergence(*sequence, options_.sequence.max_kl, run_.check_runs.front().rule().shown_precision(),
                                has_failed);
      });
    }
    for (const CheckKind kind : {CheckKind::one_pass, CheckKind::padded_batch}) {
      if (self_checks_) plan_.settle(kind, [&] { return self_checks_->outcome_of(kind); });
    }
    plan_.settle(CheckKind::classical,
                 [&] { return check_classical(run_.check_runs.front(), pass_.samples().seeded); });
  }

  // These make runs of their own, and could add nothing to a mismatch.
  void settle_further_checks() {
    const auto goes_on = [&] {
      return std::ranges::none_of(run_.check_runs, [](const CheckRun& each) {
        return each.error || !each.accumulator.failed_samples().empty();
      });
    };
    if (goes_on())
      plan_.settle(CheckKind::other_inputs, [&] {
        return check_other_inputs(run_, pass_.samples().at(0), options_.inputs.fills,
                                  [&](const Tensors& inputs) { on_inputs(inputs); });
      });
    if (!goes_on() || plan_.has_failed()) return;
    plan_.settle(CheckKind::other_shapes, [&]() -> CheckOutcome {
      const CheckRun& precise = run_.most_precise_run();
      if (pass_.kind() == PassKind::tokens ||
          (pass_.kind() == PassKind::stream && pass_.single_passes(precise).empty()))
        return Unanswered{"--vary-shapes resizes the inputs of one call, and here the state decides those.",
                          "Leave it out, or give --inputs for one call."};
      return check_other_shapes(run_, pass_.samples(), options_.vary_shapes, options_.settings);
    });
  }

  // A side that fails as the user runs it is an error. Any other failure only leaves its check without an answer.
  void keep_error() {
    for (const CheckKind kind : {CheckKind::as_configured, CheckKind::full_precision, CheckKind::other_inputs}) {
      const CheckRun* failed = run_.find_check(kind);
      if (failed == nullptr || !failed->error) continue;
      Failure& error = run_.comparison.error.emplace(*failed->error);
      // Other inputs may help where a runtime has refused a run. Why a program failed or a runtime crashed is not
      // known.
      const ModelOnBackend& side =
          (error.backend == failed->reference->side().label ? failed->reference : failed->test)->side();
      if (pass_.kind() == PassKind::samples && pass_.samples().seeded && error.how.empty() &&
          side.backend->capabilities().keeps_process)
        error.message += "\nSeeded inputs may not suit this model: try --inputs, --shape or --fill.";
      return;
    }
  }

  ComparisonRun& run_;
  CheckPlan& plan_;
  Pass& pass_;
  const CompareOptions& options_;
  std::shared_ptr<Perturber> perturber_;
  std::optional<WeightsCheck> weights_;  // Until it is settled, since it may hold a worker.
  std::optional<SelfChecks> self_checks_;
  std::optional<CoverageTracker> coverage_;
  std::optional<DetectionsCheck> detections_;
};

// One run of the pass serves all pairs, so the reference runs once.
void run_plans(ComparisonSet& set, const std::shared_ptr<Perturber>& perturber) {
  std::deque<Checker> checkers;
  std::vector<CheckRun*> fed;
  for (ComparisonRun& run : set.runs)
    std::ranges::copy(checkers.emplace_back(run, *set.pass, *set.options, perturber).begin(), std::back_inserter(fed));
  set.pass->run(fed, {[&](const Tensors& inputs) {
                        for (Checker& each : checkers) each.on_inputs(inputs);
                      },
                      [&](const CheckRun& check_run, std::vector<FollowedPrompt>& prompts) {
                        for (Checker& each : checkers) each.on_prompts(check_run, prompts);
                      }});
  for (Checker& each : checkers) each.finish();
  set.samples = set.pass->samples();
}

std::vector<fs::path> files_with_parts(const Sides& sides) {
  std::vector<fs::path> files = files_of(sides);
  for (const PendingSide& pending : sides) {
    if (pending.side) std::ranges::copy(parts_beside(pending.side->model), std::back_inserter(files));
  }
  return files;
}

// A runtime whose threads spin for each other stalls when one of them has to share its core.
std::vector<FileHash> hash_in_idle_time(const std::vector<fs::path>& files) {
  constexpr int lowest_priority = 19;
  setpriority(PRIO_PROCESS, static_cast<id_t>(gettid()), lowest_priority);
  return hash_files(files);
}

ComparisonSet load_and_check(const Sides& sides, const CompareOptions& options, const std::optional<Samples>& samples,
                             Purpose purpose) {
  ComparisonSet set{std::make_unique<CompareOptions>(for_folders(options, sides)), std::make_unique<Sides>(sides)};
  if (!samples) {
    follow_metadata(*set.sides, *set.options);
    add_video_readers(set.options->inputs, options.settings);
  }
  const bool has_parts = !samples && choose_pass(request_of(sides, *set.options)) == PassKind::tokens;
  auto hashes = std::async(std::launch::async, hash_in_idle_time,
                           samples     ? std::vector<fs::path>()
                           : has_parts ? files_with_parts(sides)
                                       : files_of(sides));
  set.pass = open_pass(*set.sides, *set.options, samples, purpose.are_seeded);
  const PendingSide& reference = set.sides->front();
  for (size_t i = 1; i < sides.size(); ++i)
    set.runs.push_back(begin_run(reference, set.sides->at(i), *set.pass, *set.options, purpose.covers_files));
  run_plans(set, reference.perturber);
  set.files = hashes.get();
  return set;
}

ComparisonSet check_sides(Sides sides, const CompareOptions& options, const std::optional<Samples>& samples,
                          Purpose purpose) {
  {
    ComparisonSet set = load_and_check(sides, options, samples, purpose);
    sides.front().must_step =
        std::ranges::any_of(set.runs, [&](ComparisonRun& run) { return may_fail_by_one_pass(run, *set.pass); });
    if (!sides.front().must_step && std::ranges::none_of(set.runs, may_fail_by_mapping)) return set;
  }
  if (auto& reference = sides.front().side) reference->leaves_weights_mapped = false;
  return load_and_check(sides, options, samples, purpose);
}

}  // namespace

ComparisonSet compare_sides(const CompareOptions& options, Purpose purpose) {
  return check_sides(open_sides(options), options, std::nullopt, purpose);
}

ComparisonSet compare_sides(const Sides& sides, const CompareOptions& options, const std::optional<Samples>& samples) {
  return check_sides(sides, options, samples, {});
}

ComparisonSet compare_saved(const DiffOptions& options) {
  ComparisonSet set{std::make_unique<CompareOptions>(
      CompareOptions{.criteria = options.criteria, .settings = options.settings, .quick = options.quick})};
  auto pass = std::make_unique<SavedPass>(options);
  set.runs.push_back(begin_run(*pass, *set.options));
  for (const SavedRun* saved : {&pass->reference(), &pass->test()})
    std::ranges::copy(saved->recording ? saved->recording->provenance.files : hash_files({saved->path}),
                      std::back_inserter(set.files));
  set.pass = std::move(pass);
  run_plans(set, nullptr);
  return set;
}

std::optional<Yardstick::Reading> read_yardstick(ComparisonSet& set, ComparisonRun& run) {
  if (run.precisions.same_model || run.most_precise_run().rule().shown_precision() <= Precision::fp32)
    return std::nullopt;
  if (run.find_check(CheckKind::yardstick) == nullptr)
    set.pass->run({&add_yardstick(run, set.sides->front().perturber)}, {});
  const auto& yardstick = run.find_check(CheckKind::yardstick)->yardstick;
  const auto worst = yardstick ? yardstick->worst() : std::nullopt;
  return worst && worst->is_measured ? worst : std::nullopt;
}

void check_machines_held(const ComparisonSet& set, Deadline start) {
  check_disk_held(start);
  for (const ComparisonRun& run : set.runs) {
    if (run.comparison.error) continue;
    check_host_held(run.comparison.reference, start);
    check_host_held(run.comparison.test, start);
  }
}

}  // namespace twinrun
