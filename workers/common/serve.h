// The request loop that every native worker shares.
#pragma once

#include <functional>
#include <memory>

#include "protocol/channel.h"

namespace twinrun {

// A runtime's library, opened. It holds one model at a time.
class Runtime {
 public:
  virtual ~Runtime() = default;
  virtual SessionInfo describe() = 0;
  // The outputs of the session's run need stay valid only as long as their Tensors do.
  virtual std::unique_ptr<Session> load(const Message& request) = 0;
};

// usage: WORKER LIBRARY. Returns the exit status.
int serve(int argc, char** argv, const std::function<std::unique_ptr<Runtime>(const std::string& library)>& open);

// A shared library that stays loaded to the end: runtimes do not survive being unloaded.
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
