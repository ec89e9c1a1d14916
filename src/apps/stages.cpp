#include "apps/stages.h"

#include <fmt/format.h>

#include "apps/pictures/recipe_text.h"
#include "apps/postprocessing.h"
#include "core/text.h"
#include "formats/picture.h"
#include "verdict/policy.h"

namespace twinrun {
namespace {

constexpr std::array app_side_names = {"the reference", "the app"};

AppStage stage_of(const StageReport& report, const std::string& cost) {
  std::vector<std::string> sentences;
  for (const Cause& cause : report.causes)
    sentences.push_back(uppercase(cause.evidence.substr(0, 1)) + cause.evidence.substr(1) + ".");
  for (const std::string& sentence : report.sentences)
    sentences.emplace_back(sentence, 0, sentence.find_last_not_of(' ') + 1);
  return {report.verdict, join(sentences, " "), report.verdict == Verdict::mismatch ? cost : ""};
}

// Judges the stages in turn, and runs a program again only if one of them needs that.
class StageJudge {
 public:
  StageJudge(const AppSides& sides, const ProgramInputs& inputs, const AppsOptions& options, const EngineJobs& jobs,
             const fs::path& scratch)
      : sides_(sides),
        options_(options),
        jobs_(jobs),
        scratch_(scratch),
        paired_(pair_calls(sides[0].watched, sides[1].watched)),
        is_of_pictures_(is_picture(inputs.files.front())),
        pictures_(inputs),
        results_(inputs, options, scratch),
        whole_(results_.compare(own(), Precision::fp32, true)) {}

  Comparison run() {
    for (size_t index = 0; index < paired_.networks.size(); ++index) judge_up_to_outputs(index);
    before_ = pictures_.report();
    if (converts_inside_) forget_what_may_be_inside();
    note_what_is_unpaired();
    if (before_.verdict == Verdict::match)
      before_.say(Verdict::match, made_up_for_       ? "Its inputs differ, and its network makes up for that."
                                  : has_same_inputs_ ? "It feeds the same tensors."
                                  : pictures_.has_reordered_pillars() ? "It feeds the same pillars, in another order."
                                                                      : "It feeds the same tensors, but for rounding.");
    judge_after();
    allow_for_other_cuts();
    weigh();
    return conclude();
  }

 private:
  std::array<ResultSource, 2> own() const { return {{{&sides_[0].watched, 0}, {&sides_[1].watched, 1}}}; }

  const Exchange& exchanged() {
    if (!exchange_) exchange_ = exchange_tensors(sides_, paired_, scratch_ / "outputs", true);
    return *exchange_;
  }

  // The same two networks, in the run on the other's tensors.
  const NetworkPair* exchanged_network(const NetworkPair& network) {
    const size_t guest = 1 - exchanged().host;
    const auto found = std::ranges::find_if(exchanged().paired.networks, [&](const NetworkPair& each) {
      return each.first_call(guest).network == network.first_call(guest).network &&
             each.first_call(guest).runtime == network.first_call(guest).runtime;
    });
    return found == exchanged().paired.networks.end() ? nullptr : &*found;
  }

  // A run in which one program has been given the other's inputs, and has kept its own outputs.
  const Exchange& fed() {
    if (!fed_) fed_ = exchange_tensors(sides_, paired_, scratch_ / "inputs", false);
    return *fed_;
  }

  void add_network_report(NetworkReport found) {
    unproved_networks_ += found.stage.verdict != Verdict::match ? 1 : 0;
    if (found.comparison && (!engine_ || found.stage.verdict > network_.verdict)) engine_ = std::move(found.comparison);
    if (found.stage.verdict > network_.verdict) network_.sentences.clear();
    for (const std::string& sentence :
         found.stage.verdict >= network_.verdict ? found.stage.sentences : std::vector<std::string>())
      network_.say(found.stage.verdict, sentence);
    if (!found.stage.advice.empty()) network_.advice = found.stage.advice;
    std::ranges::move(found.stage.causes, std::back_inserter(network_.causes));
    std::ranges::move(found.stage.notes, std::back_inserter(network_.notes));
  }

  void judge_up_to_outputs(size_t index) {
    const NetworkPair& network = paired_.networks[index];
    const NetworkTask task{sides_, options_, jobs_, scratch_ / fmt::format("network-{}", index)};
    if (have_same_inputs(network)) return add_network_report(judge_network(network, 0, task));
    has_same_inputs_ = false;
    const double apart = outputs_apart(network);
    // A later network is fed what was made of an earlier one's outputs, so those must be the same first.
    const NetworkPair* again = index > 0 && exchanged().is_taken[outward] ? exchanged_network(network) : nullptr;
    PreprocessingStage trial = pictures_;
    trial.judge(again != nullptr ? *again : network);
    // No runtime takes whole numbers for a network's reals, unless it has been told how to turn them into those.
    const bool converts_inside = takes_other_types(network);
    const bool is_made_up_for =
        apart <= policy::most_made_up_error_in_limits && trial.report().verdict > pictures_.report().verdict &&
        (network.first_call(0).network != network.first_call(1).network || converts_inside || is_only_padded(network));
    made_up_for_ = made_up_for_ || is_made_up_for;
    if (!is_made_up_for) pictures_ = trial;
    if (apart <= 1 || is_made_up_for) return add_network_report({{.sentences = {"It gives the same outputs."}}});
    if (converts_inside) {
      converts_inside_ = true;
      return add_network_report(
          {{.verdict = Verdict::mismatch,
            .sentences = {"One of the two takes whole numbers, and does the rest of the preprocessing itself. "
                          "From the same file their outputs differ, so that part may be wrong, or the network, or what "
                          "is said above."},
            .notes = {"`twinrun locate` on the two models judges the networks alone."}}});
    }
    again = exchanged().is_taken[inward] ? exchanged_network(network) : nullptr;
    if (again != nullptr) return add_network_report(judge_network(*again, 1 - exchanged().host, task));
    add_network_report(
        {{.verdict = Verdict::inconclusive,
          .sentences = {fmt::format("It could not be run on the same tensors: {}.", exchanged().obstacle)},
          .advice = "Mend the preprocessing first, or compare the two models with `twinrun locate`."}});
  }

  void forget_what_may_be_inside() {
    const size_t forgotten = std::erase_if(before_.causes, [](const Cause& cause) {
      return cause.kind == row_of(CauseKind::input_scale).name ||
             cause.kind == row_of(CauseKind::input_channel_order).name;
    });
    if (forgotten > 0 && before_.causes.empty())
      before_ = {Verdict::inconclusive, {"It feeds other values, which its network may expect."}};
  }

  void note_what_is_unpaired() {
    for (size_t side = 0; side < 2; ++side) {
      std::vector<std::string> names;
      for (const auto& call : paired_.lone_networks[side]) names.push_back(call->title());
      if (!names.empty()) {
        network_.say(Verdict::inconclusive,
                     fmt::format("Only {} was seen to call {}.", app_side_names[side], quoted_list(names)));
        network_.advice = paired_.lone_networks[side].front()->is_part
                              ? "Those are parts of one module. Call it as model(x), and not as model.forward(x), or "
                                "mark its tensors."
                              : "Mark the other program's tensors for that network.";
      }
      if (paired_.early_calls[side] > 0)
        network_.notes.push_back(
            fmt::format("{} at the start of {} had no partner, and was taken to warm the runtime up.",
                        counted(paired_.early_calls[side], "call"), app_side_names[side]));
      // In a chain or a loop, what comes after one call decides on the next.
      const bool feeds_pictures = paired_.networks.size() == 1 && is_of_pictures_;
      if (paired_.lone_calls[side] > 0)
        before_.say(
            feeds_pictures ? Verdict::mismatch : Verdict::inconclusive,
            fmt::format("{} of {} had no partner, as when the other skips a file, or takes fewer crops or steps.",
                        counted(paired_.lone_calls[side], "call"), app_side_names[side]));
      const auto unread =
          std::ranges::find_if(sides_[side].watched.calls, [](const auto& call) { return !call->unread.empty(); });
      if (unread == sides_[side].watched.calls.end()) continue;
      has_unread_ = true;
      network_.say(Verdict::inconclusive,
                   fmt::format("In {}, {} could not be read, being on a device or no plain tensor.",
                               app_side_names[side], quoted_list((*unread)->unread)));
      network_.advice = "Mark the tensors where they are in the host's memory.";
    }
    if (paired_.networks.empty())
      before_.say(Verdict::inconclusive, "No network of one program has a partner in the other.");
  }

  bool frames_otherwise() const { return before_.has_cause(CauseKind::input_geometry); }

  void judge_after() {
    const bool is_sound_so_far = before_.verdict == Verdict::match && network_.verdict == Verdict::match;
    if (is_sound_so_far && whole_.verdict == Verdict::match)
      return after_.say(Verdict::match, "It gives the same result.");
    const auto are_apart_by = [&](double most) {
      return !paired_.networks.empty() && std::ranges::all_of(paired_.networks, [&](const NetworkPair& each) {
        return outputs_apart(each) <= most;
      });
    };
    const bool are_saved = !sides_[0].program && !sides_[1].program;
    if (are_apart_by(are_saved ? 1 : 0) && !frames_otherwise()) {
      after_ = results_.judge_decoding(own(), paired_, 0, costs_[2]);
    } else if (!paired_.networks.empty() && exchanged().is_taken[outward] && has_all_outputs()) {
      if (frames_otherwise())
        results_.set_recipes(pictures_.recipes(paired_.networks.front(), results_.takes_boxes() ? SIZE_MAX : 0));
      std::array<ResultSource, 2> sources = own();
      sources[exchanged().host] = {&exchanged().watched, exchanged().host, true};
      after_ = results_.judge_decoding(sources, exchanged().paired, 1 - exchanged().host, costs_[2]);
      // A program may keep something of its own input for later, which then does not fit the other's outputs.
      if (after_.verdict == Verdict::mismatch && after_.causes.empty() &&
          (exchanged().has_resized || pictures_.has_reordered_pillars()))
        after_ = {Verdict::inconclusive,
                  {fmt::format("From the other's outputs, which have another order or size, {}.", costs_[2])},
                  {},
                  "Mend the preprocessing first."};
    } else {
      after_ = {Verdict::inconclusive,
                {fmt::format("It could not be given the same outputs: {}.",
                             paired_.networks.empty() || !has_all_outputs() ? "not all of those have a partner"
                                                                            : exchanged().obstacle)},
                {},
                "Mend the stages before it first."};
    }
    if (after_.verdict == Verdict::mismatch && after_.causes.empty() && !results_.takes_boxes()) check_steady();
  }

  // Outputs that only the reference has are often there for training, and no program reads them.
  bool has_all_outputs() const {
    return paired_.lone_networks[1].empty() &&
           std::ranges::all_of(paired_.networks, [](const NetworkPair& each) { return each.pairs_all(1, outward); });
  }

  // A time or a date among the results differs whatever the programs compute.
  void check_steady() {
    for (size_t side = 0; side < 2; ++side) {
      if (!sides_[side].program) continue;
      const Watched again = sides_[side].program->run(scratch_ / fmt::format("again-{}", side));
      if (results_.compare({{{&sides_[side].watched, side}, {&again, side}}}, Precision::fp32).verdict !=
          Verdict::mismatch)
        continue;
      after_ = {
          Verdict::inconclusive,
          {fmt::format("The result of {} changes from run to run, as a printed time does.", app_side_names[side])},
          {},
          "Have it write the result alone to {output}, or print the rest to standard error."};
      is_unsteady_ = true;
      return;
    }
  }

  // An export may have taken in the last steps before the network, or the first after it.
  void allow_for_other_cuts() {
    const auto is_also_before = [&](const Cause& cause) {
      return std::ranges::count(before_.causes, cause.kind, &Cause::kind) > 0;
    };
    if (const auto shared = std::ranges::find_if(network_.causes, is_also_before); shared != network_.causes.end()) {
      std::erase_if(before_.causes, [kind = shared->kind](const Cause& cause) { return cause.kind == kind; });
      if (before_.causes.empty())
        before_ = {Verdict::inconclusive, {"It feeds other values, which its network may expect."}};
      network_ = {Verdict::inconclusive,
                  {"It seems to do a part of the preprocessing itself: " + shared->evidence + "."},
                  {},
                  "Mend what else differs. If the outputs are then the same, the two match."};
      engine_.reset();
      return;
    }
    const bool ends_elsewhere =
        !has_all_outputs() || std::ranges::any_of(std::array{CauseKind::activation, CauseKind::output_scale,
                                                             CauseKind::output_layout, CauseKind::shape},
                                                  [&](CauseKind kind) { return network_.has_cause(kind); });
    if (!ends_elsewhere || !paired_.lone_networks[0].empty() || !paired_.lone_networks[1].empty()) return;
    // Another end accounts for one network's outputs, and for nothing else that is open.
    if (has_unread_ || unproved_networks_ > 1) return;
    // A second softmax is a fault of the network only if the app goes on as the reference does.
    const auto is_about_outputs = [](const Cause& cause) {
      return cause.kind == row_of(CauseKind::activation).name || cause.kind == row_of(CauseKind::output_scale).name;
    };
    const bool may_make_up =
        after_.verdict == Verdict::mismatch && std::ranges::all_of(after_.causes, is_about_outputs);
    const std::optional<ResultDifference> together = before_.verdict == Verdict::match ? whole_
                                                     : may_make_up                     ? from_same_inputs()
                                                                                       : std::nullopt;
    if (together && together->verdict == Verdict::match && together->is_fine) {
      network_ = {
          Verdict::match,
          {"It ends at another place than the reference's, so it was judged together with the postprocessing."}};
      after_ = {Verdict::match, {"From the same inputs, the two stages give the same result."}};
    } else if (together && may_make_up) {
      const std::string how = network_.causes.empty() ? "" : ": " + network_.causes.front().evidence;
      network_ = {
          Verdict::inconclusive,
          {fmt::format("It ends at another place than the reference's{}. The postprocessing may allow for that.", how)},
          {},
          "Print the scores too, or export the model as far as the reference's goes."};
      after_ = {together->verdict == Verdict::mismatch ? Verdict::mismatch : Verdict::inconclusive,
                {fmt::format("Together with the network, and from the same inputs, {}.", together->clause)}};
      costs_[2].clear();
    } else {
      return;
    }
    engine_.reset();
  }

  std::optional<ResultDifference> from_same_inputs() {
    if (frames_otherwise() || !fed().is_taken[inward]) return std::nullopt;
    std::array<ResultSource, 2> sources = own();
    sources[fed().host].watched = &fed().watched;
    return results_.compare(sources, Precision::fp32);
  }

  // Each cost is between two runs that differ in that stage alone.
  void weigh() {
    const std::array differs = {before_.verdict == Verdict::mismatch, network_.verdict == Verdict::mismatch};
    if (!differs[0] && !differs[1]) return;
    if (differs[0] != differs[1] && after_.verdict != Verdict::mismatch) {
      costs_[differs[0] ? 0 : 1] = whole_.extent.empty() ? whole_.clause : whole_.extent;
      return;
    }
    if (!exchanged().is_taken[outward] || converts_inside_) return;
    const size_t host = exchanged().host;
    const auto cost_between = [&](const ResultSource& nearer_guest, const ResultSource& nearer_host) {
      const ResultDifference found = results_.compare(
          host == 1 ? std::array{nearer_guest, nearer_host} : std::array{nearer_host, nearer_guest}, Precision::fp32);
      return found.verdict == Verdict::inconclusive ? "" : found.extent.empty() ? found.clause : found.extent;
    };
    const ResultSource as_it_is = own()[host];
    const ResultSource on_outputs{&exchanged().watched, host, frames_otherwise()};
    if (differs[0] != differs[1]) {
      costs_[differs[0] ? 0 : 1] = cost_between(on_outputs, as_it_is);
    } else if (fed().is_taken[inward] && fed().host == host) {
      const ResultSource on_inputs{&fed().watched, host, frames_otherwise()};
      costs_[0] = cost_between(on_inputs, as_it_is);
      costs_[1] = cost_between(on_outputs, on_inputs);
    }
  }

  void add_recipes(AppStages& stages) {
    if (paired_.networks.empty()) return;
    const auto& known =
        pictures_.recipes(paired_.networks.front(), options_.recipes.empty() ? 0 : policy::most_examined_inputs);
    for (size_t side = 0; side < 2; ++side) {
      std::vector<PictureRecipe> recipes;
      for (const auto& [name, pair] : known) {
        if (pair[side]) recipes.push_back(*pair[side]);
      }
      if (!recipes.empty())
        (side == 0 ? stages.reference_recipe : stages.test_recipe) = recipe_as_configuration(recipes);
    }
  }

  Comparison conclude() {
    Comparison comparison = engine_.value_or(Comparison());
    if (network_.verdict == Verdict::match) comparison.notes.clear();
    comparison.causes.clear();
    comparison.not_run.clear();
    comparison.verdict = std::max({before_.verdict, network_.verdict, after_.verdict});
    if (options_.boxes.precision > Precision::fp32) whole_ = results_.compare(own(), options_.boxes.precision, true);
    // From the same inputs only a fault gives other results, in whichever stage it lies.
    if (after_.verdict == Verdict::inconclusive && whole_.verdict == Verdict::mismatch && has_same_inputs_ &&
        !is_unsteady_)
      comparison.verdict = Verdict::mismatch;
    for (const auto& [name, report] :
         {std::pair{"preprocessing", &before_}, {"network", &network_}, {"postprocessing", &after_}}) {
      std::ranges::copy(report->causes, std::back_inserter(comparison.causes));
      std::ranges::copy(report->notes, std::back_inserter(comparison.notes));
      if (report->verdict == Verdict::inconclusive)
        comparison.not_run.push_back({name, join(report->sentences, " "), report->advice});
    }
    for (const NotRun& each : engine_ ? engine_->not_run : std::vector<NotRun>()) {
      if (each.waived) comparison.not_run.push_back(each);
    }
    const bool is_rounding = comparison.verdict == Verdict::match && whole_.verdict == Verdict::mismatch;
    comparison.headline = is_rounding ? "each stage is right, and by rounding " + whole_.clause
                          : comparison.verdict == Verdict::mismatch && whole_.verdict == Verdict::match
                              ? "a stage differs, though on these inputs " + whole_.clause
                              : whole_.clause;
    AppStages& stages = comparison.stages.emplace(stage_of(before_, costs_[0]), stage_of(network_, costs_[1]),
                                                  stage_of(after_, costs_[2]), AppStage{whole_.verdict, whole_.clause});
    stages.boxes = whole_.boxes;
    add_recipes(stages);
    if (!pictures_.gallery().scenes.empty())
      stages.figures.push_back({"What the networks get", "Both inputs are drawn as the reference's network takes them.",
                                pictures_.gallery()});
    if (!whole_.gallery.scenes.empty())
      stages.figures.push_back(
          {"The boxes", "The frames that differ most, with each box's class and score.", whole_.gallery});
    return comparison;
  }

  const AppSides& sides_;
  const AppsOptions& options_;
  const EngineJobs& jobs_;
  const fs::path& scratch_;
  PairedCalls paired_;
  bool is_of_pictures_;
  PreprocessingStage pictures_;
  ResultJudge results_;
  ResultDifference whole_;
  std::optional<Exchange> exchange_;
  std::optional<Exchange> fed_;
  StageReport before_;
  StageReport network_;
  StageReport after_;
  std::array<std::string, 3> costs_;
  std::optional<Comparison> engine_;
  size_t unproved_networks_ = 0;
  bool has_unread_ = false;
  bool has_same_inputs_ = true;
  bool made_up_for_ = false;
  bool converts_inside_ = false;
  bool is_unsteady_ = false;
};

}  // namespace

Comparison compare_stages(const AppSides& sides, const ProgramInputs& inputs, const AppsOptions& options,
                          const EngineJobs& jobs, const fs::path& scratch) {
  return StageJudge(sides, inputs, options, jobs, scratch).run();
}

}  // namespace twinrun
