// OpenVINO's C++ API, which its C API and its Python package call too. The hooks do not link it. They call its
// functions by their mangled names, with types that have the same layout as its own.
#include <algorithm>
#include <array>
#include <exception>
#include <functional>
#include <memory>
#include <unordered_set>

#include "watch/hooks.h"

namespace twinrun::watch {
namespace {

// An ov::Tensor, ov::CompiledModel or ov::InferRequest. Copies of one share `object`.
struct Handle {
  std::shared_ptr<void> object;
  std::shared_ptr<void> library;

  Handle(const Handle&) = default;
  Handle& operator=(const Handle&) = delete;
  // The object's code is in the library, so it must go first.
  ~Handle() { object.reset(); }
};

// An ov::Output.
struct Output {
  std::shared_ptr<void> node;
  size_t index = 0;
};

// Room for a std::string of either ABI, which is returned through memory. A name this short needs no freeing in the
// new.
struct TypeName {
  std::array<const char*, 4> words;
  ~TypeName() {}  // NOLINT(modernize-use-equals-default)
};

using Callback = std::function<void(std::exception_ptr)>;

// A process may hold several copies of OpenVINO, as when OpenCV and FFmpeg bring theirs. Each has its own hooks.
constexpr size_t most_copies = 3;

Registry<std::string> paths;  // Of models, compiled models and requests.
Registry<twinrun_call> pending_calls;

// The functions of one copy, which also defines `any_function`.
struct Functions {
  // Those that return strings have another name in GCC's new ABI.
  template <typename Function>
  Function* named(const std::string& name, const std::string& parameters = "Ev") const {
    void* found = function_beside(any_function, name + parameters);
    return reinterpret_cast<Function*>(found != nullptr ? found : function_beside(any_function, name + "B5cxx11Ev"));
  }

  using Ports = const std::vector<Output>&(const Handle*);
  // Of strings, each of which begins with a pointer to its text.
  using Names = const std::unordered_set<const char*>&(const Output*);
  using Sizes = const std::vector<int64_t>&(const Handle*);

  const void* any_function;
  Handle (*compiled_model)(Handle*) = named<Handle(Handle*)>("_ZN2ov12InferRequest18get_compiled_model");
  std::array<Ports*, 2> ports = {named<Ports>("_ZNK2ov13CompiledModel6inputs"),
                                 named<Ports>("_ZNK2ov13CompiledModel7outputs")};
  Handle (*tensor)(Handle*, const Output&) = named<Handle(Handle*, const Output&)>("_ZN2ov12InferRequest10get_tensor",
                                                                                   "ERKNS_6OutputIKNS_4NodeEEE");
  Names* names = named<Names>("_ZNK2ov6OutputIKNS_4NodeEE9get_names");
  Sizes* shape = named<Sizes>("_ZNK2ov6Tensor9get_shape");
  const void* (*type)(const Handle*) = named<const void*(const Handle*)>("_ZNK2ov6Tensor16get_element_type");
  TypeName (*type_name)(const void*) = named<TypeName(const void*)>("_ZNK2ov7element4Type13get_type_name");
  bool (*is_continuous)(const Handle*) = named<bool(const Handle*)>("_ZNK2ov6Tensor13is_continuous");
  void* (*data)(const Handle*) = named<void*(const Handle*)>("_ZNK2ov6Tensor4data");

  bool are_all_there() const {
    return compiled_model && ports[0] && ports[1] && tensor && names && shape && type && type_name && is_continuous &&
           data;
  }
};

std::array<std::optional<Functions>, most_copies> copies;

// It has no type if it lies on a device, or has gaps.
Buffer buffer_at(const Functions& ov, Handle* request, const Output& port) {
  static const std::map<std::string_view, const char*>& types = *new std::map<std::string_view, const char*>{
      {"f64", "float64"}, {"f32", "float32"}, {"f16", "float16"}, {"i64", "int64"},
      {"i32", "int32"},   {"i16", "int16"},   {"i8", "int8"},     {"u64", "uint64"},
      {"u32", "uint32"},  {"u16", "uint16"},  {"u8", "uint8"},    {"boolean", "bool"}};
  try {
    const Handle tensor = ov.tensor(request, port);
    const TypeName name = ov.type_name(ov.type(&tensor));
    const auto type = types.find(name.words[0]);
    if (type == types.end() || !ov.is_continuous(&tensor)) return {};
    return {ov.data(&tensor), type->second, ov.shape(&tensor)};
  } catch (...) {
    return {};
  }
}

void record_ports(const Functions& ov, twinrun_call& call, Handle* request, bool are_outputs) {
  if (call.number == 0) return;
  const Handle compiled = ov.compiled_model(request);
  for (const Output& port : ov.ports[are_outputs ? 1 : 0](&compiled)) {
    const auto& names = ov.names(&port);
    const auto first = std::ranges::min_element(names, {}, [](const char* name) { return std::string_view(name); });
    record(call, are_outputs, first == names.end() ? "" : *first, buffer_at(ov, request, port));
  }
}

twinrun_call begin_request(const Functions& ov, Handle* request) {
  if (request->object == nullptr) return {};
  twinrun_call call = begin_call("openvino", paths.get(request->object.get()), ov.any_function);
  record_ports(ov, call, request, false);
  return call;
}

// Whichever comes first of the callback and the end of a wait records the outputs.
void end_request(const Functions& ov, Handle* request) {
  twinrun_call call = pending_calls.set(request->object.get(), {});
  record_ports(ov, call, request, true);
}

template <size_t Copy>
void infer(Handle* request) {
  twinrun_call call = begin_request(*copies[Copy], request);
  real_of<infer<Copy>>(request);
  record_ports(*copies[Copy], call, request, true);
}

template <size_t Copy>
void start_async(Handle* request) {
  pending_calls.set(request->object.get(), begin_request(*copies[Copy], request));
  real_of<start_async<Copy>>(request);
}

template <size_t Copy>
void wait(Handle* request) {
  real_of<wait<Copy>>(request);
  end_request(*copies[Copy], request);
}

template <size_t Copy>
bool wait_for(Handle* request, int64_t milliseconds) {
  const bool has_ended = real_of<wait_for<Copy>>(request, milliseconds);
  if (has_ended) end_request(*copies[Copy], request);
  return has_ended;
}

// The callback gets a handle that owns nothing, since a request that held itself would never be freed.
template <size_t Copy>
void set_callback(Handle* request, Callback callback) {
  Handle unowned = *request;
  unowned.object = std::shared_ptr<void>(std::shared_ptr<void>(), request->object.get());
  const auto recording = [unowned, callback](std::exception_ptr error) mutable {
    if (!error) end_request(*copies[Copy], &unowned);
    callback(std::move(error));
  };
  real_of<set_callback<Copy>>(request, callback ? Callback(recording) : std::move(callback));
}

template <size_t Copy>
Handle create_request(Handle* compiled) {
  Handle request = real_of<create_request<Copy>>(compiled);
  paths.set(request.object.get(), paths.get(compiled->object.get()));
  return request;
}

// Every overload of read_model and compile_model takes up to four references, of which the first gives the model.
template <typename Result, bool TakesPath, int Overload>
Result load(void* core, const void* source, const void* a, const void* b, const void* c) {
  Result result = real_of<load<Result, TakesPath, Overload>>(core, source, a, b, c);
  const auto object_in = [](const void* holder) { return static_cast<const std::shared_ptr<void>*>(holder)->get(); };
  paths.set(object_in(&result), TakesPath ? model_path(text_of(source)) : paths.get(object_in(source)));
  return result;
}

template <typename Result, bool TakesPath, int Overload = 0>
void* install_load(void* real) {
  constexpr int most_overloads = 6 * most_copies;
  void* hook = install<load<Result, TakesPath, Overload>>(real);
  if constexpr (Overload + 1 < most_overloads) {
    if (hook == real) return install_load<Result, TakesPath, Overload + 1>(real);
  }
  return hook;
}

void* loading_hook(std::string_view name, void* real) {
  for (const std::string_view function : {"_ZNK2ov4Core10read_modelERK", "_ZN2ov4Core13compile_modelERK"}) {
    if (!name.starts_with(function)) continue;
    const std::string_view first = name.substr(function.size());
    const bool is_path = first.starts_with("NSt7__cxx1112basic_stringIc") || first.starts_with("Ss") ||
                         first.starts_with("NSt10filesystem");
    if (name.starts_with("_ZNK")) return is_path ? install_load<std::shared_ptr<void>, true>(real) : real;
    if (first.starts_with("St10shared_ptr")) return install_load<Handle, false>(real);
    return is_path ? install_load<Handle, true>(real) : real;
  }
  return real;
}

template <size_t Copy>
void* request_hook(std::string_view name, void* real) {
  const Functions found{real};
  if (!found.are_all_there()) return real;
  if (!copies[Copy]) copies[Copy].emplace(found);
  if (copies[Copy]->data != found.data) {
    if constexpr (Copy + 1 < most_copies) return request_hook<Copy + 1>(name, real);
    return real;
  }
  return name == "_ZN2ov12InferRequest5inferEv"                    ? install<infer<Copy>>(real)
         : name == "_ZN2ov12InferRequest11start_asyncEv"           ? install<start_async<Copy>>(real)
         : name == "_ZN2ov12InferRequest4waitEv"                   ? install<wait<Copy>>(real)
         : name.starts_with("_ZN2ov12InferRequest8wait_forE")      ? install<wait_for<Copy>>(real)
         : name.starts_with("_ZN2ov12InferRequest12set_callbackE") ? install<set_callback<Copy>>(real)
         : name == "_ZN2ov13CompiledModel20create_infer_requestEv" ? install<create_request<Copy>>(real)
                                                                   : real;
}

}  // namespace

void* openvino_hook(std::string_view name, void* real) {
  const bool is_on_request = std::ranges::any_of(
      std::array{"5infer", "11start_async", "4wait", "8wait_for", "12set_callback"},
      [&](const std::string& each) { return name.starts_with("_ZN2ov12InferRequest" + each + "E"); });
  return is_on_request || name.ends_with("20create_infer_requestEv") ? request_hook<0>(name, real)
                                                                     : loading_hook(name, real);
}

}  // namespace twinrun::watch
