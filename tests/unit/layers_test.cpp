// Aligning and judging layers, on the traces of a small network that is computed here.
#include "layers/report.h"
#include "unit/support.h"

namespace twinrun {
namespace {

constexpr int64_t sample_rows = 32;
constexpr int64_t width = 16;

struct Operation {
  std::string name;
  std::function<Tensor(const Tensor&)> compute;
  bool has_weights = false;
  bool is_shown = true;
};
using Network = std::vector<Operation>;

Operation dense(const std::string& name, uint64_t seed, double gain = 1) {
  const auto multiply = [weights = normal({width, width}, seed), gain](const Tensor& x) {
    return changed(x, [&](double, size_t at) {
      double sum = 0;
      for (size_t i = 0; i < width; ++i) sum += item(x, at - at % width + i) * item(weights, i * width + at % width);
      return gain * sum / 4;
    });
  };
  return {name, multiply, true};
}

Operation leaky(const std::string& name, double slope = 0.2) {
  return {name, [slope](const Tensor& x) {
            return changed(x, [&](double value, size_t) { return value < 0 ? slope * value : value; });
          }};
}

Network chain(size_t layers = 3) {
  Network network;
  for (size_t i = 0; i < layers; ++i) {
    network.push_back(dense("dense" + std::to_string(i), i + 1));
    if (i + 1 < layers) network.push_back(leaky("leaky" + std::to_string(i)));
  }
  return network;
}

// `store` stands for the type in which each result is kept. The tensors get a prefix, so that no name pairs them.
Trace trace_of(const Network& network, const std::string& prefix, const std::function<Tensor(const Tensor&)>& store,
               const Tensors& substitutes = {}) {
  Trace trace;
  std::string last = prefix + "x";
  Tensor value = normal({sample_rows, width});
  trace.add_node({"x", "x: input", {}, {last}});
  trace.add_value(last, value);
  for (const Operation& each : network) {
    if (const Tensor* given = find(substitutes, last)) value = *given;
    value = store(each.compute(value));
    trace.add_node({each.name, each.name, {last}, {prefix + each.name}, each.has_weights});
    last = prefix + each.name;
    if (each.is_shown) trace.add_value(last, value);
  }
  const Tensor* given = find(substitutes, last);
  trace.add_output({"y", given != nullptr ? *given : value}, last);
  return trace;
}

Tensor in_fp16(const Tensor& x) { return astype(astype(x, DType::float16), DType::float32); }

LayerReport judged(const Network& original, const Network& converted, const Tensors* failed_outputs = nullptr) {
  const Rerun rerun = [&](const Tensors& substitutes, const std::optional<Rounding>& rounding, const auto&) {
    Random random(rounding ? static_cast<uint64_t>(rounding->seed) : 0);
    const double unit = rounding ? rounding->unit : 0;
    const auto move = [&](double value, size_t) { return value * (1 + unit * (2 * random.uniform() - 1)); };
    return trace_of(original, "theirs.", [&](const Tensor& x) { return changed(x, move); }, substitutes);
  };
  const Trace reference = rerun({}, {}, {});
  const Trace test = trace_of(converted, "ours.", in_fp16);
  const TracePair traces{reference, test, {{"y", "y"}}, {Precision::fp16}};
  const AlignedTraces aligned = align_by_substitution(traces, rerun);
  EffectMeter meter(traces, aligned.layers, rerun, {});
  return report_on(traces, aligned, meter, {.failed_outputs = failed_outputs});
}

std::vector<std::string> blamed(const LayerReport& report) {
  std::vector<std::string> names;
  for (const LayerFault& fault : report.faults) names.push_back(fault.culprit.nodes.back());
  std::ranges::sort(names);
  return names;
}

TEST(Layers, ASoundConversionIsProvedLayerByLayer) {
  const LayerReport report = judged(chain(), chain());
  EXPECT_THAT(blamed(report), ElementsAre());
  EXPECT_EQ(report.gap, "");
  for (const Operation& each : chain()) {
    const auto layer = std::ranges::find(report.layers, "ours." + each.name, &JudgedLayer::tensor);
    ASSERT_NE(layer, report.layers.end()) << each.name;
    EXPECT_EQ(layer->counterpart, "theirs." + each.name);
  }
}

TEST(Layers, AWrongScaleIsLaidOnItsOwnLayerAndNotOnLaterOnes) {
  Network converted = chain();
  converted[2] = dense("dense1", 2, 1.05);
  const LayerReport report = judged(chain(), converted);
  ASSERT_THAT(blamed(report), ElementsAre("dense1"));
  EXPECT_THAT(report.faults[0].summary, HasSubstr("its weights are 1.05 times too large"));
  // All that follows is linear in that scale.
  EXPECT_NEAR(report.faults[0].effect, 0.05, 1e-3);
  EXPECT_EQ(report.rows.at(3).status, "made");
  EXPECT_EQ(report.rows.at(4).status, "inherited");
}

TEST(Layers, ALayerThatResemblesNothingIsFoundByTheLayersAfterIt) {
  Network converted = chain();
  converted[2] = dense("dense1", 99);
  EXPECT_THAT(blamed(judged(chain(), converted)), ElementsAre("dense1"));
}

TEST(Layers, TwoFaultsAreBothNamed) {
  Network converted = chain(4);
  converted[1] = leaky("leaky0", 0.25);
  converted[4] = dense("dense2", 3, 1.05);
  EXPECT_THAT(blamed(judged(chain(4), converted)), ElementsAre("dense2", "leaky0"));
}

TEST(Layers, MoreDamageDoesNotSwitchTheCheckOff) {
  Network converted = chain(6);
  for (size_t i = 0; i < converted.size(); i += 2) {
    converted[i].compute = [sound = converted[i].compute, other = dense("", 50 + i, 0.02).compute](const Tensor& x) {
      return changed(sound(x), [added = other(x)](double value, size_t at) { return value + item(added, at); });
    };
  }
  EXPECT_THAT(blamed(judged(chain(6), converted)), testing::SizeIs(6));
}

TEST(Layers, FusedNodesAreOneLayer) {
  Network converted = chain();
  converted[2].is_shown = false;
  EXPECT_EQ(judged(chain(), converted).gap, "");
  converted[3] = leaky("leaky1", 0.3);
  const LayerReport report = judged(chain(), converted);
  ASSERT_EQ(report.faults.size(), 1U);
  EXPECT_THAT(report.faults[0].culprit.nodes, ElementsAre("dense1", "leaky1"));
}

TEST(Layers, TensorsArePairedInAnotherLayout) {
  const auto swapped = [](const Tensor& x) { return transpose(x, {1, 0}); };
  Network converted = chain();
  converted.insert(converted.begin() + 2, {"back", swapped});
  converted.insert(converted.begin() + 1, {"forth", swapped});
  const LayerReport report = judged(chain(), converted);
  EXPECT_THAT(blamed(report), ElementsAre());
  EXPECT_EQ(std::ranges::find(report.layers, "ours.leaky0", &JudgedLayer::tensor)->counterpart, "theirs.leaky0");
}

TEST(Layers, ATraceThatHidesItsLayersProvesNothing) {
  Network converted = chain(6);
  for (Operation& each : converted) each.is_shown = false;
  EXPECT_THAT(judged(chain(6), converted).gap, HasSubstr("6 nodes with weights could not be judged"));
}

TEST(Layers, SoundLayersExplainAFailedOutputOnlyIfTheirErrorIsAsLarge) {
  const Tensor traced = trace_of(chain(), "", in_fp16).at(traced_output("y"));
  const Tensors same = {{"y", traced}};
  EXPECT_EQ(judged(chain(), chain(), &same).causes.at(0).kind, CauseKind::lossy);
  const Tensors worse = {{"y", changed(traced, [](double value, size_t) { return 1.1 * value; })}};
  EXPECT_THAT(judged(chain(), chain(), &worse).causes, testing::IsEmpty());
}

TEST(Layers, SavedTracesNameTheFirstDifferenceAndProveNothing) {
  Network converted = chain();
  converted[2] = dense("dense1", 99);
  const Trace reference = trace_of(chain(), "theirs.", std::identity());
  const Trace sound = trace_of(chain(), "ours.", in_fp16);
  const Trace wrong = trace_of(converted, "ours.", in_fp16);
  EXPECT_NE(report_on_saved_traces({reference, sound, {{"y", "y"}}, {Precision::fp16}}).gap, "");
  const LayerReport report = report_on_saved_traces({reference, wrong, {{"y", "y"}}, {Precision::fp16}});
  EXPECT_THAT(blamed(report), ElementsAre("dense1"));
  EXPECT_FALSE(report.is_proved);
}

}  // namespace
}  // namespace twinrun
