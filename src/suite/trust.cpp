#include "suite/trust.h"

#include "core/fail.h"
#include "core/url.h"
#include "evaluation/dataset/plan.h"
#include "formats/executorch.h"
#include "model/format.h"
#include "runtime/trust.h"
#include "store/archive.h"
#include "store/sources.h"

namespace twinrun {
namespace {

[[noreturn]] void refuse(const std::string& what) {
  fail_input("the suite would run a command or code: {}. If you trust its author, give --allow-code",
             without_secrets(what));
}

// Archives count as safe, because only an ONNX model is ever taken from one.
void refuse_unless_graph(const std::string& source) {
  const std::string name = store::file_name_of(source);
  const ModelFormat* format = format_of(name);
  const bool is_safe = format != nullptr ? !format->holds_code : !store::archive_extension(name).empty();
  if (!source.empty() && !is_safe) refuse(source + " is of no format that is known to hold none");
  refuse_code_in_file(source);
}

}  // namespace

void refuse_code_in_spec(const std::string& spec) {
  if (spec.empty()) return;
  if (const auto what = code_in_spec(spec, find_built_in(parse_backend(spec).name))) refuse(*what);
}

void refuse_code_in_file(const fs::path& file) {
  // These store a graph and its weights. Others, such as CUDA's and Metal's, store a shared library or machine code.
  const std::set<std::string> plain_delegates = {"VulkanBackend", "XnnpackBackend"};
  if (std::error_code absent; !fs::is_regular_file(file, absent) || has_format(file, FormatKind::onnx)) return;
  for (const std::string& delegate : executorch_delegates(file)) {
    if (!plain_delegates.contains(delegate))
      refuse(fmt::format("{} has the delegate {:?}, which may hold a library", file.string(), delegate));
  }
}

void refuse_code_in_model(const SuiteModel& model) {
  refuse_unless_graph(model.source);
  refuse_unless_graph(model.original);
  if (!model.eval) return;
  const Recipe recipe = make_plan(model.eval->dataset).recipe;
  if (model.source.empty()) refuse_unless_graph(recipe.model);
  for (const std::string& function : {recipe.preprocess_function, recipe.decode_function}) {
    if (!function.empty()) refuse(fmt::format("{} in {}", function, model.eval->dataset.config.string()));
  }
}

}  // namespace twinrun
