// The tables of formats, back ends and causes, and the rules that read them.
#include <set>

#include "core/text_file.h"
#include "diagnosis/causes/fit.h"
#include "model/format.h"
#include "runtime/trust.h"
#include "unit/support.h"

namespace twinrun {
namespace {

TEST(Formats, EachIsRunByABackEndThatIsMadeForIt) {
  for (const ModelFormat& format : model_formats()) {
    for (const std::string& spec : {format.backend, format.reference_backend}) {
      const Capabilities capabilities = capabilities_by_name(parse_backend(spec).name);
      EXPECT_TRUE(format.kind == FormatKind::onnx ? capabilities.takes_onnx : capabilities.own_format == format.name)
          << format.name << " on " << spec;
    }
  }
}

TEST(Formats, AreKnownByTheirExtensionsInAnyCase) {
  EXPECT_EQ(default_backend("a/NET.ONNX", true), "onnxruntime:opt=none");
  EXPECT_EQ(default_backend("net.onnx", false), "onnxruntime");
  EXPECT_EQ(default_backend("nets.py:build", true), "torch");
  EXPECT_EQ(default_backend("net.plan", true), "tensorrt");
  EXPECT_EQ(default_backend("net.vmfb", true), "iree");
  EXPECT_THAT(error_of([] { default_backend("net.caffemodel", true); }), testing::HasSubstr(".onnx"));
  EXPECT_THAT(model_files("a/net.v2.xml"), testing::ElementsAre("a/net.v2.xml", "a/net.v2.bin"));
  EXPECT_THAT(model_files("a/nets.py:build"), testing::ElementsAre("a/nets.py"));
}

TEST(Trust, ANewBackEndOrOptionNeedsAllowCodeUntilItIsDeclaredSafe) {
  BuiltIn added{.name = "added", .options = {{"script"}, {"level", Trust::safe}}};
  EXPECT_TRUE(code_in_spec("added", &added));
  added.trust = Trust::safe;
  EXPECT_FALSE(code_in_spec("added:level=2", &added));
  EXPECT_TRUE(code_in_spec("added:script=x", &added));
  EXPECT_TRUE(code_in_spec("added:level=/tmp/x", &added)) << "a safe option must not pass a path on";
  EXPECT_TRUE(ModelFormat{}.holds_code);
}

TEST(Trust, OnlyRuntimesOfGraphsAreSafe) {
  std::vector<std::string> safe;
  for (const BuiltIn& built_in : built_ins()) {
    if (built_in.trust == Trust::safe) safe.push_back(built_in.name);
  }
  EXPECT_THAT(safe,
              testing::UnorderedElementsAre("onnxruntime", "openvino", "tensorrt", "tensorrt-rtx", "iree", "litert",
                                            "executorch", "ncnn", "opencv", "onnx-reference", "llamacpp"));
}

TEST(Causes, EachHasItsOwnNameAndIsInTheDocs) {
  const fs::path docs = fs::path(TWINRUN_TESTS_FOLDER) / "../docs";
  const std::string text = read_text(docs / "causes.md") + read_text(docs / "boxes.md");
  std::set<std::string_view> names;
  for (const CauseRow& row : cause_table()) {
    EXPECT_TRUE(names.insert(row.name).second) << row.name;
    EXPECT_NE(text.find("`" + std::string(row.name) + "`"), text.npos) << row.name;
  }
}

TEST(Causes, ACureLeavesAtMostAnEighthOfTheError) {
  EXPECT_TRUE(is_cured(40, 5, {}));
  EXPECT_FALSE(is_cured(39, 5, {}));
  EXPECT_FALSE(is_cured(1000, 11, {})) << "what is left must match";
  EXPECT_FALSE(is_cured(9, 0, {})) << "there was nothing to cure";
}

}  // namespace
}  // namespace twinrun
