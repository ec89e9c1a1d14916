// The public API, with back ends of the caller's own.
#include <fstream>

#include <malloc.h>
#include <nlohmann/json.hpp>

#include "core/environment.h"
#include "render/escape.h"
#include "runtime/process.h"
#include "twinrun/twinrun.h"
#include "unit/support.h"

namespace twinrun {
namespace {

using Function = std::function<Tensor(const Tensor&)>;

class FunctionSession : public Session {
 public:
  FunctionSession(Function function, std::optional<Precision> precision)
      : function_(std::move(function)), info_{.version = "1", .precision = precision} {}
  const SessionInfo& info() const override { return info_; }
  Tensors run(const Tensors& inputs) override { return {{"y", function_(inputs.at(0).tensor)}}; }

 private:
  Function function_;
  SessionInfo info_;
};

class FunctionBackend : public Backend {
 public:
  FunctionBackend(Function function, std::optional<Precision> precision)
      : function_(std::move(function)), precision_(precision) {}
  Capabilities capabilities() const override { return {}; }
  std::unique_ptr<Session> load(const LoadRequest&) override {
    return std::make_unique<FunctionSession>(function_, precision_);
  }

 private:
  Function function_;
  std::optional<Precision> precision_;
};

Tensor original(const Tensor& x) {
  return changed(x, [](double value, size_t i) { return std::tanh(value) + 0.01 * static_cast<double>(i); });
}

class Api : public testing::Test {
 protected:
  void SetUp() override {
    write_file(options.model, "any file");
    add("original", original);
    options.tests.clear();
  }
  void add(const std::string& name, const Function& function, std::optional<Precision> precision = std::nullopt) {
    options.settings.backends[name] = [=](const BackendSpec&) {
      return std::make_shared<FunctionBackend>(function, precision);
    };
    options.tests.push_back(name);
  }

  Scratch scratch;
  CompareOptions options{
      .model = scratch.path() / "model.own", .reference = "original", .inputs = {.shapes = {{"x", {2, 3, 4, 4}}}}};
};

TEST_F(Api, EachBackEndGetsItsOwnVerdictAndAMismatchWins) {
  add("sound", original);
  add("broken", [](const Tensor&) -> Tensor { throw std::runtime_error("no kernel"); });
  EXPECT_EQ(exit_status(describe(compare(options))), 3);
  add("bgr", [](const Tensor& x) { return original(take(x, 1, {2, 1, 0})); });
  const CompareResult result = compare(options);
  EXPECT_EQ(result.comparisons[0].verdict, Verdict::match);
  EXPECT_THAT(result.comparisons[1].error.value().message, HasSubstr("no kernel"));
  EXPECT_EQ(result.comparisons[2].causes.at(0).kind, "input_channel_order");
  EXPECT_EQ(exit_status(describe(result)), 1);
}

TEST_F(Api, ARuntimeCannotWinAMatchByLoweringItsPrecision) {
  add(
      "narrow", [](const Tensor& x) { return astype(astype(original(x), DType::bfloat16), DType::float32); },
      Precision::bf16);
  EXPECT_EQ(compare(options).verdict, Verdict::inconclusive);
  options.criteria.precision = Precision::bf16;
  EXPECT_EQ(compare(options).verdict, Verdict::match);
}

TEST_F(Api, RecordingsAreComparedLater) {
  add("doubled", [](const Tensor& x) { return changed(original(x), [](double value, size_t) { return 2 * value; }); });
  for (const char* name : {"original", "doubled"}) {
    run({.model = options.model,
         .backend = name,
         .inputs = options.inputs,
         .save = scratch.path() / name,
         .settings = options.settings});
  }
  const CompareResult result = diff({.reference = scratch.path() / "original", .test = scratch.path() / "doubled"});
  EXPECT_EQ(result.comparisons.at(0).causes.at(0).kind, "output_scale");
  EXPECT_EQ(nlohmann::json::parse(to_json(describe(result)))["verdict"], "mismatch");
}

TEST_F(Api, BenchRanksOnlyTheBackEndsThatAgree) {
  add("sound", original);
  add("wrong", [](const Tensor& x) { return x; });
  const BenchResult result = bench({.models = {options.model},
                                    .backends = {"original", "sound", "wrong"},
                                    .inputs = options.inputs,
                                    .iterations = 7,
                                    .warmup = 0,
                                    .settings = options.settings});
  EXPECT_EQ(result.results.at(0).samples_ms.size(), 7);
  EXPECT_TRUE(result.results.at(1).speed.has_value());
  EXPECT_FALSE(result.results.at(2).speed.has_value());
  EXPECT_EQ(exit_status(describe(result)), 1);
}

// One in 20 has real workers; with TWINRUN_ALL_REAL, which takes a minute, each has.
TEST_F(Api, AThousandComparisonsLeakNeitherMemoryNorDescriptorsNorProcesses) {
  using namespace std::string_view_literals;
  const CompareOptions real{.model = scratch.path() / "tanh.onnx"};
  write_file(real.model,
             "\x08\x08:3\n\x0c\n\x01x\x12\x01y\"\x04Tanh\x12\x01gZ\x0f\n\x01x\x12\n\n\x08\x08\x01\x12\x04\n\x02\x08\x09"
             "b\x0f\n\x01y\x12\n\n\x08\x08\x01\x12\x04\n\x02\x08\x09"
             "B\x02\x10\x11"sv);
  add("sound", original);
  const auto held_after = [&](int rounds) {
    for (int round = 0; round < rounds; ++round)
      EXPECT_EQ(compare(round % 20 == 0 || from_environment("TWINRUN_ALL_REAL") ? real : options).verdict,
                Verdict::match);
    std::string children;
    std::getline(std::ifstream("/proc/thread-self/children"), children);
    return std::tuple(mallinfo2().uordblks, std::distance(fs::directory_iterator("/proc/self/fd"), {}), children);
  };
  const auto [bytes, descriptors, children] = held_after(100);
  const auto [bytes_later, descriptors_later, children_later] = held_after(1000);
  EXPECT_LT(bytes_later, bytes + 100'000);
  EXPECT_EQ(descriptors_later, descriptors);
  EXPECT_EQ(children_later, children);
}

TEST(Escape, NothingReachesTheTerminalOrTheXmlAsAnInstruction) {
  EXPECT_EQ(printable("a\x1b[2J\r\xff\xc2\x9b日本"), "a\\x1b[2J\\x0d\\xff\\u009b日本");
  EXPECT_EQ(xml_escaped("</a>\"&\x01"), "&lt;/a&gt;&quot;&amp;\\x01");
  EXPECT_EQ(display_width("a日本"), 5);
}

}  // namespace
}  // namespace twinrun
