// What the hooks of the native runtimes share. They run inside the user's program, whichever release of the runtime and
// whichever C++ library that has.
#pragma once

#include <map>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "twinrun_mark.h"

namespace twinrun::watch {

// Each returns what to call in place of the runtime's function `real`, which may be that function.
void* onnxruntime_hook(std::string_view name, void* real);
void* openvino_hook(std::string_view name, void* real);
void* opencv_hook(std::string_view name, void* real);

// Begins to record a call of the model in that file. `model` is empty if it is not known.
twinrun_call begin_call(const char* runtime, const std::string& model, const void* library_function);

// The absolute path, or nothing if the text names no file.
std::string model_path(const char* text);
// Saves a model that the program has loaded from memory, and returns the path.
std::string saved_model(const void* data, size_t size, const char* extension);
// A function of the library that also defines `other`. Null if it has none.
void* function_beside(const void* other, const std::string& name);

// The text of a std::string or a std::filesystem::path. Both of GCC's ABIs begin with a pointer to it.
inline const char* text_of(const void* string) { return *static_cast<const char* const*>(string); }

// A buffer in the host's memory.
struct Buffer {
  void* data = nullptr;
  const char* type = "";
  std::vector<int64_t> shape;
};

inline void record(twinrun_call& call, bool is_output, const char* name, const Buffer& buffer,
                   bool may_replace = true) {
  twinrun_record(&call, is_output ? 1 : 0, name, buffer.data, buffer.type, static_cast<int>(buffer.shape.size()),
                 buffer.shape.data(), may_replace ? 1 : 0);
}

// What is known about the runtime's objects, by their addresses. Any thread may use it, even while the program exits.
template <typename Value>
class Registry {
 public:
  Value get(const void* object) {
    const std::scoped_lock lock(state_->mutex);
    return state_->values[object];
  }
  // Returns the value that it had.
  Value set(const void* object, Value value) {
    const std::scoped_lock lock(state_->mutex);
    std::swap(state_->values[object], value);
    return value;
  }

 private:
  struct State {
    std::mutex mutex;
    std::map<const void*, Value> values;
  };
  State* state_ = new State;
};

// The real function behind `Hook`, which stands for the first that it is given.
template <auto Hook>
inline decltype(Hook) real_of = nullptr;

template <auto Hook>
void* install(void* real) {
  if (real_of<Hook> == nullptr) real_of<Hook> = reinterpret_cast<decltype(Hook)>(real);
  return reinterpret_cast<void*>(real_of<Hook>) == real ? reinterpret_cast<void*>(Hook) : real;
}

}  // namespace twinrun::watch
