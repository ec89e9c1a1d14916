// The one exception that twinrun throws, and the record that it leaves in a result.
#pragma once

#include <stdexcept>
#include <string>
#include <utility>

namespace twinrun {

enum class ErrorKind {
  input,    // Bad usage or a bad file: exit status 2.
  runtime,  // A runtime is absent, refuses the model, crashed or timed out: exit status 3.
};

struct Failure {
  ErrorKind kind = ErrorKind::input;
  std::string message;  // Says what was found, what was expected, and what to do.
  std::string backend;
  std::string stage;  // "fetch", "start", "load", "import", "compile" or "run".
  std::string node;   // The node that the runtime could not take, where that can be told.
  std::string log;    // The tail of what the runtime printed.
  // "crash", "timeout" or "memory" if a runtime gave no answer at all, "host" if another machine was lost or full, or
  // "unsupported_type" if the model uses a type that a Tensor cannot hold. Otherwise it is empty.
  std::string how;
};

class Error : public std::runtime_error {
 public:
  explicit Error(Failure failure) : std::runtime_error(failure.message), failure_(std::move(failure)) {}
  const Failure& failure() const { return failure_; }

 private:
  Failure failure_;
};

}  // namespace twinrun
