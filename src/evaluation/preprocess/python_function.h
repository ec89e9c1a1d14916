// A Python function of the user's, in place of preprocessing or decoding.
#pragma once

#include <mutex>

#include "twinrun/jobs.h"

namespace twinrun {

// Each thread that calls it at the same time gets a process of its own.
class PythonFunction {
 public:
  // `source` is file.py:function, or the Python API's spec of a live one. `role` is "preprocess" or "decode".
  PythonFunction(const std::string& source, const std::string& role, const Settings& settings);

  // `facts` reach the function as its last argument, a dict.
  Tensors call(Tensors tensors, const std::map<std::string, std::string>& metadata) const;

 private:
  LoadRequest request_;
  std::shared_ptr<Backend> backend_;
  mutable std::mutex mutex_;
  mutable std::vector<std::unique_ptr<Session>> idle_;
};

}  // namespace twinrun
