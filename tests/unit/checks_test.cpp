// What a pair needs, and the verdict that the outcomes add up to.
#include <regex>

#include "checks/conclude.h"
#include "checks/nodes.h"
#include "checks/weights.h"
#include "core/text.h"
#include "core/text_file.h"
#include "model/format.h"
#include "runtime/built_ins.h"
#include "unit/support.h"
#include "verdict/parts.h"

namespace twinrun {
namespace {

using testing::IsEmpty;

constexpr std::array all_passes = {PassKind::samples, PassKind::tokens, PassKind::stream, PassKind::saved};

PairFacts needing_all(PassKind pass) {
  return {pass, Precision::int8, true, false, true, true, true, true, true, true, true, false, true};
}

std::vector<std::string> names_in(const CheckPlan& planned) {
  std::vector<std::string> names;
  for (const CheckPlan::Entry& entry : planned.entries()) names.push_back(to_string(entry.kind));
  return names;
}

// The checks that `special` does not name pass.
Comparison concluded(const PairFacts& facts, const std::map<CheckKind, std::function<CheckOutcome()>>& special) {
  ComparisonRun run{.plan = plan(facts)};
  run.check_runs.push_back({.accumulator = {CheckKind::as_configured, {}}});
  for (const CheckPlan::Entry& entry : run.plan.entries()) {
    const auto found = special.find(entry.kind);
    if (found == special.end()) {
      run.plan.settle(entry.kind, [] { return Passed(); });
    } else if (found->second) {
      run.plan.settle(entry.kind, found->second);
    }
  }
  conclude(run, {}, 1);
  return run.comparison;
}

std::function<CheckOutcome()> dying(const std::string& how) {
  return [how]() -> CheckOutcome { throw Error({.kind = ErrorKind::runtime, .message = "no answer", .how = how}); };
}

CheckOutcome unable() { return Unanswered{"It cannot.", "Do otherwise."}; }

TEST(Plan, BelowFp32APairNeedsAProofWhateverItsPassIs) {
  for (const PassKind pass : {PassKind::samples, PassKind::stream, PassKind::saved}) {
    EXPECT_THAT(names_in(plan({.pass = pass})), ElementsAre("as_configured"));
    EXPECT_THAT(names_in(plan({pass, Precision::tf32})), ElementsAre("as_configured", "nodes", "yardstick"));
  }
  EXPECT_THAT(
      names_in(plan({.pass = PassKind::tokens, .precision = Precision::int4, .has_export = true, .reads_cache = true})),
      ElementsAre("as_configured", "export", "one_pass", "divergence", "nodes", "yardstick"));
}

// It can do what the built-in back end can, and needs no runtime to say so.
class Described : public Backend {
 public:
  explicit Described(const BackendSpec& spec) : capabilities_(find_built_in(spec.name)->capabilities(spec)) {}
  Capabilities capabilities() const override { return capabilities_; }
  std::unique_ptr<Session> load(const LoadRequest&) override { throw std::logic_error("a plan loads nothing"); }

 private:
  Capabilities capabilities_;
};

// The cells of the docs' table for this pair.
std::vector<std::string> checks_for(const ModelFormat& original, const ModelFormat& converted) {
  const Scratch scratch;
  Settings settings;
  for (const BuiltIn& built_in : built_ins())
    settings.backends[built_in.name] = [](const BackendSpec& spec) { return std::make_shared<Described>(spec); };
  const auto open = [&](const ModelFormat& format, const std::string& stem, const std::string& spec) {
    ModelOnBackend side{.spec = parse_backend(spec), .model = scratch.path() / (stem + format.extensions.front())};
    side.backend = backend_for(side.spec, settings);
    write_file(side.model, "<net><layers/></net>");
    if (format.kind == FormatKind::onnx)
      side.graph = graph::Model::load(fs::path(TWINRUN_TESTS_FOLDER) / "e2e/released/project/net.onnx");
    return side;
  };
  const ModelOnBackend reference = open(original, "original", original.reference_backend);
  const ModelOnBackend test = open(converted, "converted", converted.backend);
  const CheckPlan planned = plan({.precision = Precision::int8,
                                  .has_export = can_check_export(reference, test),
                                  .shows_weights = can_check_weights(reference, test)});
  std::array<std::vector<std::string>, 2> cells;
  for (const CheckPlan::Entry& entry : planned.entries()) {
    const bool can_run =
        entry.kind == CheckKind::nodes
            ? !why_unseen({reference}, {test})
            : entry.kind != CheckKind::yardstick || Perturber(reference, reference, settings).obstacle().reason.empty();
    if (can_run) cells.at(entry.is_proof ? 1 : 0).push_back("`" + to_string(entry.kind) + "`");
  }
  return {join(cells[0], ", "), cells[1].empty() ? "none" : join(cells[1], ", else ")};
}

TEST(Plan, IsWhatTheDocsSayForEachPairOfFormats) {
  const std::string page = read_text(fs::path(TWINRUN_TESTS_FOLDER) / "../docs/verdict.md");
  const std::regex row_pattern(R"(\n\| (`\.[^|]*) \| ([^|]*) \| ([^|]*) \| ([^|]*) \|)");
  for (const ModelFormat& original : model_formats()) {
    for (const ModelFormat& converted : model_formats()) {
      const auto names = [](const std::string& cell, const ModelFormat& format) {
        return cell == "any" || cell.find("`" + format.extensions.front() + "`") != cell.npos;
      };
      std::vector<std::vector<std::string>> said;
      for (auto row = std::sregex_iterator(page.begin(), page.end(), row_pattern); row != std::sregex_iterator();
           ++row) {
        if (names(row->str(1), original) && names(row->str(2), converted)) said.push_back({row->str(3), row->str(4)});
      }
      EXPECT_THAT(said, ElementsAre(checks_for(original, converted))) << original.name << " to " << converted.name;
    }
  }
}

TEST(Plan, AnOutcomeCannotBeReplaced) {
  CheckPlan planned = plan({});
  planned.settle(CheckKind::as_configured, [] { return Failed(); });
  planned.settle(CheckKind::as_configured, [] { return Passed(); });
  EXPECT_TRUE(planned.has_failed());
}

TEST(Conclude, NoCheckCanThrowCrashOrTimeOutAndLeaveAMatch) {
  const std::vector<std::function<CheckOutcome()>> ways = {
      []() -> CheckOutcome { throw std::out_of_range("no answer"); }, dying(""), dying("crash"), dying("timeout"),
      dying("memory")};
  for (const PassKind pass : all_passes) {
    ASSERT_EQ(concluded(needing_all(pass), {}).verdict, Verdict::match);
    const CheckPlan planned = plan(needing_all(pass));
    for (const CheckPlan::Entry& entry : planned.entries()) {
      for (const auto& way : ways) {
        const Comparison comparison = concluded(needing_all(pass), {{entry.kind, way}});
        EXPECT_EQ(comparison.verdict, Verdict::inconclusive) << to_string(entry.kind);
        ASSERT_EQ(comparison.not_run.size(), 1U);
        EXPECT_EQ(comparison.not_run[0].check, to_string(entry.kind));
        EXPECT_THAT(comparison.not_run[0].reason, HasSubstr("no answer"));
      }
    }
  }
}

TEST(Conclude, ACheckThatIsForgottenIsNotRun) {
  const Comparison comparison = concluded(needing_all(PassKind::samples), {{CheckKind::own_precision, nullptr}});
  EXPECT_EQ(comparison.verdict, Verdict::inconclusive);
  EXPECT_EQ(comparison.not_run.at(0).check, "own_precision");
}

TEST(Conclude, OneProofIsEnoughAndNoneIsNot) {
  const PairFacts facts{.precision = Precision::fp16};
  for (const CheckKind missing : {CheckKind::nodes, CheckKind::yardstick}) {
    const Comparison comparison = concluded(facts, {{missing, unable}});
    EXPECT_EQ(comparison.verdict, Verdict::match);
    EXPECT_THAT(comparison.not_run, IsEmpty());
  }
  const Comparison neither = concluded(facts, {{CheckKind::nodes, unable}, {CheckKind::yardstick, unable}});
  EXPECT_EQ(neither.verdict, Verdict::inconclusive);
  EXPECT_EQ(neither.not_run.at(1).advice, "Do otherwise.");
  EXPECT_EQ(concluded(facts, {{CheckKind::nodes, [] { return Failed(); }}}).verdict, Verdict::mismatch);
}

TEST(Conclude, TheLayersOfADumpAreNoProof) {
  const PairFacts facts{.pass = PassKind::saved, .precision = Precision::fp16, .has_dumps = true};
  EXPECT_EQ(concluded(facts, {{CheckKind::yardstick, unable}}).verdict, Verdict::inconclusive);
}

TEST(Conclude, AMismatchStandsBesideABrokenCheck) {
  const auto hidden = [] { return Failed{.is_listed = false}; };
  EXPECT_EQ(
      concluded(needing_all(PassKind::tokens), {{CheckKind::one_pass, hidden}, {CheckKind::nodes, dying("crash")}})
          .verdict,
      Verdict::mismatch);
}

TEST(Conclude, AWaiverIsSaidAndExcusesNoBreakdown) {
  const PairFacts facts{.precision = Precision::int8, .is_waived = true, .has_export = true};
  const Comparison comparison = concluded(facts, {});
  EXPECT_EQ(comparison.verdict, Verdict::match);
  EXPECT_THAT(comparison.headline, HasSubstr("by the outputs alone"));
  EXPECT_TRUE(comparison.not_run.at(0).waived);
  EXPECT_EQ(concluded(facts, {{CheckKind::as_configured, unable}}).verdict, Verdict::inconclusive);
  EXPECT_EQ(concluded(facts, {{CheckKind::export_only, dying("crash")}}).verdict, Verdict::inconclusive);
  EXPECT_THAT(concluded({.is_waived = true}, {}).headline, testing::Not(HasSubstr("by the outputs alone")));
}

TEST(Passes, AreChosenByTheModelAndTheOptions) {
  const std::vector<std::pair<PassRequest, PassKind>> table = {
      {{}, PassKind::samples},
      {{.has_prompts = true, .reads_tokens = true}, PassKind::samples},
      {{.holds_state = true, .has_state = true}, PassKind::samples},
      {{.generates = true}, PassKind::tokens},
      {{.has_prompts = true, .generates = true}, PassKind::tokens},
      {{.describes_one_pass = true, .generates = true}, PassKind::samples},
      {{.describes_one_pass = true, .asks_for_steps = true, .generates = true}, PassKind::tokens},
      {{.asks_for_steps = true, .reads_tokens = true}, PassKind::tokens},
      {{.asks_for_steps = true, .links_state = true, .reads_tokens = true}, PassKind::stream},
      {{.has_tensors = true, .asks_for_steps = true, .links_state = true, .generates = true}, PassKind::stream},
      {{.asks_for_steps = true, .holds_state = true}, PassKind::stream},
  };
  for (size_t row = 0; row < table.size(); ++row) EXPECT_EQ(choose_pass(table[row].first), table[row].second) << row;
  EXPECT_THAT(error_of([] { choose_pass({.asks_for_steps = true}); }), HasSubstr("for a model with state"));
}

// Four channels of pixel coordinates, and four of scores.
Tensor detections() {
  return changed(normal({8, 64}), [](double value, size_t i) { return (i < 256 ? 640 : 1) / (1 + std::exp(-value)); });
}

std::optional<Yardstick::Reading> read_yardstick(const std::function<double(double, size_t)>& change) {
  const Tensor right = detections();
  const Tensor rounded = changed(right, [](double value, size_t i) { return value * (i % 2 == 0 ? 1.01 : 0.99); });
  const std::vector<Deviation> plain = Parts(right).deviations(right, rounded);
  Yardstick yardstick({.floats = Precision::fp16});
  yardstick.add("head", right, changed(right, change), &plain);
  return yardstick.worst();
}

TEST(Yardstick, IsTheErrorOverThatOfThePlainConversion) {
  EXPECT_NEAR(read_yardstick([](double value, size_t) { return 1.02 * value; })->ratio, 2, 1e-3);
}

TEST(Yardstick, ScoresDoNotHideBehindCoordinates) {
  const auto reading = read_yardstick([](double value, size_t i) { return i < 256 ? value : 0.75 * value; });
  EXPECT_NEAR(reading->ratio, 25, 1e-2);
  EXPECT_TRUE(reading->is_minor_part);
}

TEST(Yardstick, AllowsForRoundingAnOutputOnlyIfItWasRounded) {
  const Tensor right = changed(normal({40}), [](double value, size_t) { return value / 4 - 3; });
  const std::vector<Deviation> plain(1);
  const auto ratio_of = [&](const std::function<double(double, size_t)>& change) {
    Yardstick yardstick({.weights = Precision::int8, .has_int8_operands = true});
    yardstick.add("y", right, changed(right, change), &plain);
    return yardstick.worst()->ratio;
  };
  EXPECT_LT(ratio_of([](double value, size_t) { return std::round(value / 0.015) * 0.015; }), 1);
  EXPECT_GT(ratio_of([](double value, size_t) { return value + 0.005; }), 5);
}

TEST(Yardstick, OneWrongElementIsNotDiluted) {
  EXPECT_GT(read_yardstick([](double value, size_t i) { return i == 300 ? value + 0.1 : value; })->ratio, 5);
}

}  // namespace
}  // namespace twinrun
