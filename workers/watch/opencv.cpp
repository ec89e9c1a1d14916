// The dnn module of OpenCV 4. Its namespace holds the date of each release, so functions are known by the rest of their
// names. The types here have the layout of OpenCV's own.
#include <array>
#include <memory>

#include "watch/hooks.h"

namespace twinrun::watch {

struct Mat {
  int flags;
  int rank;
  std::array<int, 2> rows_and_columns;
  void* data;
  std::array<const void*, 5> ownership;
  const int* sizes;
  std::array<size_t, 3> steps;

  // It points into itself, so it must be returned without a copy. One would not link.
  Mat(const Mat&);
  Mat& operator=(const Mat&) = delete;
  ~Mat() {}  // NOLINT(modernize-use-equals-default)
};

namespace {

// A cv::_InputArray or cv::_OutputArray.
struct AnyArray {
  int flags;
  void* object;

  int kind() const { return flags >> 16 & 31; }
};
constexpr int kind_of_mat = 1;
constexpr int kind_of_mats = 5;

using Net = std::shared_ptr<void>;

const void* library_function = nullptr;
Registry<std::string> nets;
Registry<twinrun_call> open_calls;  // From setInput to forward.

Buffer buffer_in(const Mat& mat) {
  constexpr std::array types = {"uint8", "int8", "uint16", "int16", "int32", "float32", "float64", "float16"};
  constexpr int continuous = 1 << 14;
  if ((mat.flags & continuous) == 0) return {};
  Buffer buffer{mat.data, types[static_cast<size_t>(mat.flags & 7)], {mat.sizes, mat.sizes + mat.rank}};
  if (const int channels = (mat.flags >> 3 & 511) + 1; channels > 1) buffer.shape.push_back(channels);
  return buffer;
}

// What the network gets, if setInput also scales the blob.
std::vector<float> scaled(const Buffer& blob, double scale, const std::array<double, 4>& mean) {
  const std::string_view type = blob.type;
  if (blob.shape.size() != 4 || (type != "uint8" && type != "float32")) return {};
  const auto plane = static_cast<size_t>(blob.shape[2] * blob.shape[3]);
  const auto channels = static_cast<size_t>(blob.shape[1]);
  std::vector<float> values(static_cast<size_t>(blob.shape[0]) * channels * plane);
  for (size_t i = 0; i < values.size(); ++i) {
    const double value =
        type == "uint8" ? static_cast<uint8_t*>(blob.data)[i] : double{static_cast<float*>(blob.data)[i]};
    values[i] = static_cast<float>((value - mean[i / plane % channels % 4]) * scale);
  }
  return values;
}

void set_input(Net* net, const AnyArray& blob, const void* name, double scale, const std::array<double, 4>& mean) {
  twinrun_call call = open_calls.get(net->get());
  if (call.number == 0) call = begin_call("opencv", nets.get(net->get()), library_function);
  const Buffer buffer = blob.kind() == kind_of_mat ? buffer_in(*static_cast<Mat*>(blob.object)) : Buffer();
  if (scale == 1 && mean == std::array<double, 4>{}) {
    record(call, false, text_of(name), buffer);
  } else {
    std::vector<float> values = scaled(buffer, scale, mean);
    record(call, false, text_of(name), {values.data(), values.empty() ? "" : "float32", buffer.shape}, false);
  }
  open_calls.set(net->get(), call);
  real_of<set_input>(net, blob, name, scale, mean);
}

Mat forward(Net* net, const void* name) {
  twinrun_call call = open_calls.set(net->get(), {});
  Mat result = real_of<forward>(net, name);
  record(call, true, text_of(name), buffer_in(result));
  return result;
}

template <bool TakesNames>
void forward_into(Net* net, const AnyArray& blobs, const void* names) {
  twinrun_call call = open_calls.set(net->get(), {});
  real_of<forward_into<TakesNames>>(net, blobs, names);
  if (blobs.kind() != kind_of_mats)
    return record(call, true, "", blobs.kind() == kind_of_mat ? buffer_in(*static_cast<Mat*>(blobs.object)) : Buffer());
  const auto& mats = *static_cast<std::array<const Mat*, 2>*>(blobs.object);
  for (const Mat* mat = mats[0]; mat != mats[1]; ++mat) {
    const auto* list = TakesNames ? static_cast<const std::vector<std::string>*>(names) : nullptr;
    const bool is_named = list != nullptr && std::ssize(*list) == mats[1] - mats[0];
    record(call, true, is_named ? (*list)[static_cast<size_t>(mat - mats[0])].c_str() : "", buffer_in(*mat));
  }
}

template <int Reader>
Net read_net(const void* path, const void* config, const void* framework) {
  Net net = real_of<read_net<Reader>>(path, config, framework);
  nets.set(net.get(), model_path(text_of(path)));
  return net;
}

}  // namespace

void* opencv_hook(std::string_view name, void* real) {
  constexpr std::string_view start = "_ZN2cv3dnn14dnn4_v";
  constexpr size_t date_length = 8;
  if (!name.starts_with(start) || name.size() < start.size() + date_length) return real;
  library_function = real;
  const auto is = [rest = name.substr(start.size() + date_length)](const std::string& function) {
    return rest.starts_with(function);
  };
  const std::string string = "RKNSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEEE";
  return is("3Net8setInputERKNS_11_InputArrayE" + string + "d")    ? install<set_input>(real)
         : is("3Net7forwardE" + string)                            ? install<forward>(real)
         : is("3Net7forwardERKNS_12_OutputArrayE" + string)        ? install<forward_into<false>>(real)
         : is("3Net7forwardERKNS_12_OutputArrayERKSt6vectorINSt7") ? install<forward_into<true>>(real)
         : is("7readNetE" + string + "S9_")                        ? install<read_net<0>>(real)
         : is("15readNetFromONNXE" + string)                       ? install<read_net<1>>(real)
         : is("17readNetFromTFLiteE" + string)                     ? install<read_net<2>>(real)
                                                                   : real;
}

}  // namespace twinrun::watch
