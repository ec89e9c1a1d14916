#include "evaluation/prediction_source.h"

#include <future>

namespace twinrun {

void load_each(const std::vector<ModelOnBackend>& sides, std::vector<Failure>& failures,
               const std::function<void(size_t, std::shared_ptr<Runner>)>& use) {
  std::vector<std::future<void>> loading;
  for (size_t i = 0; i < sides.size(); ++i)
    loading.push_back(std::async(std::launch::async, [&, i] { use(i, std::make_shared<Runner>(sides[i])); }));
  for (size_t i = 0; i < sides.size(); ++i) {
    try {
      loading[i].get();
    } catch (const Error& error) {
      keep_or_throw(error, i, sides[i].label, failures);
    }
  }
}

void keep_or_throw(const Error& error, size_t backend, const std::string& label, std::vector<Failure>& failures) {
  if (backend == 0 || error.failure().kind == ErrorKind::input) throw error;
  failures.push_back(error.failure());
  if (failures.back().backend.empty()) failures.back().backend = label;
}

}  // namespace twinrun
