#include "suite/trust.h"

#include "core/fail.h"
#include "core/url.h"
#include "evaluation/dataset/plan.h"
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
}

}  // namespace

void refuse_code_in_spec(const std::string& spec) {
  if (spec.empty()) return;
  if (const auto what = code_in_spec(spec, find_built_in(parse_backend(spec).name))) refuse(*what);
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
