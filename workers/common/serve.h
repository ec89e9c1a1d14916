// The request loop that every native worker shares.
#pragma once

#include <functional>
#include <memory>

#include "protocol/channel.h"

namespace twinrun {

// An inference library that has been opened and can load models. A worker keeps one model loaded at a time.
class Runtime {
 public:
  virtual ~Runtime() = default;
  virtual SessionInfo describe() = 0;
  // The session's outputs may be views of the runtime's memory, provided that each Tensor keeps that memory alive.
  virtual std::unique_ptr<Session> load(const Message& request) = 0;
};

// A worker's main function: answers requests until twinrun closes the socket. The one command-line argument is the path
// of the runtime's library, which is passed to `open`. Returns an exit status only if the worker was started wrongly.
int serve(int argc, char** argv, const std::function<std::unique_ptr<Runtime>(const std::string& library)>& open);

// A shared library opened with dlopen. It is never closed, since runtimes crash when they are unloaded.
class Library {
 public:
  explicit Library(std::string path);
  const std::string& path() const { return path_; }

  template <typename Function>
  Function* function(const char* name) const {
    return reinterpret_cast<Function*>(symbol(name));
  }

 private:
  void* symbol(const char* name) const;

  std::string path_;
  void* handle_;
};

}  // namespace twinrun
