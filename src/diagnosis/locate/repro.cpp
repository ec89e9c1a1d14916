#include "diagnosis/locate/repro.h"

#include <fmt/format.h>

#include "core/text.h"
#include "formats/onnx_tensor.h"
#include "runtime/built_ins.h"
#include "runtime/spec.h"

namespace twinrun {
namespace {

constexpr const char* report_file = "twinrun-report.txt";
// The report's title lists up to this many operators. For more, it gives only their number.
constexpr size_t most_ops_in_title = 6;

void write_numbered(const fs::path& folder, std::string_view prefix, const Tensors& tensors) {
  fs::create_directories(folder);
  for (size_t i = 0; i < tensors.size(); ++i) write_pb(folder / fmt::format("{}_{}.pb", prefix, i), tensors[i]);
}

Tensors read_numbered(const fs::path& folder, std::string_view prefix, size_t count) {
  Tensors tensors;
  for (size_t i = 0; i < count; ++i) tensors.push_back(read_pb(folder / fmt::format("{}_{}.pb", prefix, i)));
  return tensors;
}

std::string report_text(const Finding& finding, const Replay& replay, const Comparison& comparison,
                        const Provenance& machine) {
  const Culprit& culprit = finding.culprit;
  std::vector<std::string> ops;
  for (const graph::Node& node : replay.model.nodes()) {
    if (!node.constant) ops.push_back(node.op);
  }
  const auto side_line = [](const BackendReport& side) {
    const std::string host =
        side.settings.contains("host.cpu") && side.settings.contains("host.system")
            ? fmt::format(", on {}, {}", side.settings.at("host.system"), side.settings.at("host.cpu"))
            : "";
    return fmt::format("{} {} {}, model {}{}", side.name, side.version, side.device,
                       fs::path(side.model).filename().string(), host);
  };
  const std::string precision =
      replay.rule.precision > Precision::fp32 ? fmt::format(" --precision {}", to_string(replay.rule.precision)) : "";
  const bool of_export = finding.kind == CulpritKind::model_difference || finding.kind == CulpritKind::call;
  const bool reference_is_wrong = finding.right_side == RightSide::test;
  const std::string spec = shell_quoted(spec_for_other_model(finding.side.spec, finding.side.overrides));
  const std::string reference =
      capabilities_by_name(comparison.reference.backend).is_onnx_evaluator || reference_is_wrong
          ? fmt::format(" --ref {}", evaluator_spec)
          : "";
  const std::string command = finding.expects_other_model || reference_is_wrong
                                  ? fmt::format(
                                        "twinrun run model.onnx --on {} --inputs test_data_set_0 --no-noise --save "
                                        "run\n  twinrun diff test_data_set_0 run{}",
                                        spec, precision)
                                  : fmt::format("twinrun compare model.onnx --inputs test_data_set_0{} --test {}{}",
                                                reference, spec, precision);
  return fmt::format(
      "{} gives another result {}\n\nNodes:\n  {}\n\n{}\n{}\n\n"
      "Test:       {}\nReference:  {}\nModel:      IR version {}, opsets {}\nMachine:    {}, {}\nFound with: twinrun "
      "{}\n\n"
      "Files:\n  model.onnx                    the smallest model that fails\n"
      "  test_data_set_0/input_N.pb    its inputs, as they were inside the full model\n"
      "  test_data_set_0/output_N.pb   the reference's outputs\n"
      "  actual/output_N.pb            the test side's outputs\n\nTo see it again, in this folder:\n  {}\n",
      ops.size() > most_ops_in_title ? counted(ops.size(), "node") : join(ops, " -> "),
      of_export ? "than the original model" : "on " + comparison.test.name, join(culprit.descriptions, "\n  "),
      culprit.detail, culprit.third_opinion, side_line(comparison.test), side_line(comparison.reference),
      replay.model.properties().at("ir_version"), replay.model.properties().at("opsets"), machine.system, machine.cpu,
      machine.version, command);
}

bool is_repro_file(const std::string& name) {
  return name == report_file || name == "model.onnx" || name == "model.onnx.data" || name == "test_data_set_0" ||
         name == "actual" || name.starts_with("culprit_");
}

}  // namespace

ReproWriter::ReproWriter(const fs::path& folder) : folder_(folder), staged_(folder, report_file, "--repro") {}

std::optional<std::string> ReproWriter::add(Finding& finding, const Comparison& comparison, const Provenance& machine) {
  if (!finding.side.graph) return "only an ONNX model can be cut into a smaller one";
  if (!finding.replay) return "there is no proved counterpart to take the expected values from";
  const Replay& replay = *finding.replay;
  const Scratch draft(staged_.path());
  const fs::path data = draft.path() / "test_data_set_0";
  replay.model.save(draft.path() / "model.onnx");
  write_numbered(data, "input", replay.inputs);
  write_numbered(data, "output", replay.expected);
  try {
    ModelOnBackend side = finding.side;
    side.model = draft.path() / "model.onnx";
    side.graph = graph::Model::load(side.model);
    side.derived = false;
    Tensors got = Runner(side).run(read_numbered(data, "input", replay.inputs.size()));
    // A program may leave its outputs unnamed.
    for (size_t i = 0; i < got.size() && got.size() == replay.expected.size(); ++i) {
      if (find(replay.expected, got[i].name) == nullptr) got[i].name = replay.expected[i].name;
    }
    if (replay.ratio_of(read_numbered(data, "output", replay.expected.size()), got) <= replay.rule.limit())
      return "it did not fail when it was run from its files";
    write_numbered(draft.path() / "actual", "output", got);
  } catch (const Error& error) {
    return fmt::format("it could not be run from its files: {}", error.what());
  }
  write_file(draft.path() / report_file, report_text(finding, replay, comparison, machine));

  const fs::path inside = ++count_ == 1 ? "" : fmt::format("culprit_{}", count_);
  fs::create_directories(staged_.path() / inside);
  const std::vector<fs::directory_entry> entries(fs::directory_iterator(draft.path()), {});
  for (const auto& entry : entries) fs::rename(entry.path(), staged_.path() / inside / entry.path().filename());
  finding.culprit.repro = inside.empty() ? folder_ : folder_ / inside;
  return std::nullopt;
}

void ReproWriter::publish() {
  if (count_ > 0) staged_.publish(is_repro_file);
}

}  // namespace twinrun
