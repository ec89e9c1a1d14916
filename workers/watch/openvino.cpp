// OpenVINO's C++ API, which its C API and its Python package call too. The hooks do not link it. They call its
// functions by their mangled names, with types that have the same layout as its own.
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

const void* any_function = nullptr;
Registry<std::string> paths;  // Of models, compiled models and requests.
Registry<twinrun_call> pending_calls;

// Functions that return strings have another name in GCC's new ABI.
template <typename Function>
Function* function_named(const std::string& name, const std::string& parameters = "Ev") {
  void* found = function_beside(any_function, name + parameters);
  return reinterpret_cast<Function*>(found != nullptr ? found : function_beside(any_function, name + "B5cxx11Ev"));
}

struct Functions {
  using Ports = const std::vector<Output>&(const Handle*);
  Handle (*compiled_model)(Handle*) = function_named<Handle(Handle*)>("_ZN2ov12InferRequest18get_compiled_model");
  std::array<Ports*, 2> ports = {function_named<Ports>("_ZNK2ov13CompiledModel6inputs"),
                                 function_named<Ports>("_ZNK2ov13CompiledModel7outputs")};
  Handle (*tensor)(Handle*,
                   const Output&) = function_named<Handle(Handle*, const Output&)>("_ZN2ov12InferRequest10get_tensor",
                                                                                   "ERKNS_6OutputIKNS_4NodeEEE");
  const void* (*any_name)(const Output*) =
      function_named<const void*(const Output*)>("_ZNK2ov6OutputIKNS_4NodeEE12get_any_name");
  const std::unordered_set<int>& (*names)(const Output*) =
      function_named<const std::unordered_set<int>&(const Output*)>("_ZNK2ov6OutputIKNS_4NodeEE9get_names");
  const std::vector<int64_t>& (*shape)(const Handle*) =
      function_named<const std::vector<int64_t>&(const Handle*)>("_ZNK2ov6Tensor9get_shape");
  const void* (*type)(const Handle*) = function_named<const void*(const Handle*)>("_ZNK2ov6Tensor16get_element_type");
  TypeName (*type_name)(const void*) = function_named<TypeName(const void*)>("_ZNK2ov7element4Type13get_type_name");
  bool (*is_continuous)(const Handle*) = function_named<bool(const Handle*)>("_ZNK2ov6Tensor13is_continuous");
  void* (*data)(const Handle*) = function_named<void*(const Handle*)>("_ZNK2ov6Tensor4data");

  bool are_all_there() const {
    return compiled_model && ports[0] && ports[1] && tensor && any_name && names && shape && type && type_name &&
           is_continuous && data;
  }
};

const Functions& functions() {
  static const Functions found;
  return found;
}

// It has no type if it lies on a device, or has gaps.
Buffer buffer_at(Handle* request, const Output& port) {
  static const std::map<std::string_view, const char*>& types = *new std::map<std::string_view, const char*>{
      {"f64", "float64"}, {"f32", "float32"}, {"f16", "float16"}, {"i64", "int64"},
      {"i32", "int32"},   {"i16", "int16"},   {"i8", "int8"},     {"u64", "uint64"},
      {"u32", "uint32"},  {"u16", "uint16"},  {"u8", "uint8"},    {"boolean", "bool"}};
  const Functions& ov = functions();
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

void record_ports(twinrun_call& call, Handle* request, bool are_outputs) {
  if (call.number == 0) return;
  const Functions& ov = functions();
  const Handle compiled = ov.compiled_model(request);
  for (const Output& port : ov.ports[are_outputs ? 1 : 0](&compiled))
    record(call, are_outputs, ov.names(&port).empty() ? "" : text_of(ov.any_name(&port)), buffer_at(request, port));
}

twinrun_call begin_request(Handle* request) {
  if (request->object == nullptr || !functions().are_all_there()) return {};
  twinrun_call call = begin_call("openvino", paths.get(request->object.get()), any_function);
  record_ports(call, request, false);
  return call;
}

// Whichever comes first of the callback and the end of a wait records the outputs.
void end_request(Handle* request) {
  twinrun_call call = pending_calls.set(request->object.get(), {});
  record_ports(call, request, true);
}

void infer(Handle* request) {
  twinrun_call call = begin_request(request);
  real_of<infer>(request);
  record_ports(call, request, true);
}

void start_async(Handle* request) {
  pending_calls.set(request->object.get(), begin_request(request));
  real_of<start_async>(request);
}

void wait(Handle* request) {
  real_of<wait>(request);
  end_request(request);
}

bool wait_for(Handle* request, int64_t milliseconds) {
  const bool has_ended = real_of<wait_for>(request, milliseconds);
  if (has_ended) end_request(request);
  return has_ended;
}

// The callback gets a handle that owns nothing, since a request that held itself would never be freed.
void set_callback(Handle* request, Callback callback) {
  Handle unowned = *request;
  unowned.object = std::shared_ptr<void>(std::shared_ptr<void>(), request->object.get());
  const auto recording = [unowned, callback](std::exception_ptr error) mutable {
    if (!error) end_request(&unowned);
    callback(std::move(error));
  };
  real_of<set_callback>(request, callback ? Callback(recording) : std::move(callback));
}

Handle create_request(Handle* compiled) {
  Handle request = real_of<create_request>(compiled);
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
  constexpr int most_overloads = 6;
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

}  // namespace

void* openvino_hook(std::string_view name, void* real) {
  void* hook = name == "_ZN2ov12InferRequest5inferEv"                    ? install<infer>(real)
               : name == "_ZN2ov12InferRequest11start_asyncEv"           ? install<start_async>(real)
               : name == "_ZN2ov12InferRequest4waitEv"                   ? install<wait>(real)
               : name.starts_with("_ZN2ov12InferRequest8wait_forE")      ? install<wait_for>(real)
               : name.starts_with("_ZN2ov12InferRequest12set_callbackE") ? install<set_callback>(real)
               : name == "_ZN2ov13CompiledModel20create_infer_requestEv" ? install<create_request>(real)
                                                                         : loading_hook(name, real);
  if (hook != real && any_function == nullptr) any_function = real;
  return hook;
}

}  // namespace twinrun::watch
