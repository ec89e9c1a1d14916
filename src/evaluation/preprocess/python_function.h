// Calls a user's Python function that replaces the preprocessing or the decoding.
#pragma once

#include <mutex>

#include "twinrun/jobs.h"

namespace twinrun {

// A PythonFunction runs the function in worker processes, one for each thread that calls it at the same time.
class PythonFunction {
 public:
  // `source` is file.py:function, or the Python API's spec of a live one. `role` is "preprocess" or "decode".
  PythonFunction(const std::string& source, const std::string& role, const Settings& settings);

  // The function receives `metadata` as a dict in its last argument.
  Tensors call(Tensors tensors, const std::map<std::string, std::string>& metadata) const;

 private:
  LoadRequest request_;
  std::shared_ptr<Backend> backend_;
  mutable std::mutex mutex_;
  mutable std::vector<std::unique_ptr<Session>> idle_;
};

}  // namespace twinrun
