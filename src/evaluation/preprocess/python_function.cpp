#include "evaluation/preprocess/python_function.h"

#include "core/fail.h"
#include "runtime/registry.h"
#include "runtime/spec.h"

namespace twinrun {

PythonFunction::PythonFunction(const std::string& source, const std::string& role, const Settings& settings)
    : request_{.model = source, .overrides = {{"role", role}}},
      backend_(is_live_object(source) ? make_backend(parse_backend(source), {settings.timeout_s})
                                      : make_helper(Helper::function, settings.timeout_s)) {
  idle_.push_back(backend_->load(request_));
}

Tensors PythonFunction::call(Tensors tensors, const std::map<std::string, std::string>& metadata) const {
  std::unique_ptr<Session> session;
  if (const std::scoped_lock lock(mutex_); !idle_.empty()) {
    session = std::move(idle_.back());
    idle_.pop_back();
  }
  if (!session) session = backend_->load(request_);
  for (const auto& [key, text] : metadata)
    tensors.push_back({"twinrun." + key, Tensor::copy_of(DType::uint8, {std::ssize(text)}, text.data())});
  Tensors results = session->run(tensors);
  if (results.empty()) fail_input("the {} function returned no array", request_.overrides.front().second);
  const std::scoped_lock lock(mutex_);
  idle_.push_back(std::move(session));
  return results;
}

}  // namespace twinrun
