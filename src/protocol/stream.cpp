#include "protocol/stream.h"

#include <array>
#include <cerrno>

#include <nlohmann/json.hpp>
#include <poll.h>
#include <sys/socket.h>

#include "core/fail.h"
#include "protocol/encoding.h"
#include "protocol/tensors.h"

namespace twinrun {
namespace {

Tensors empty_tensors(const Json& list) {
  if (holds_float(list)) fail_runtime("a message has a number in 'tensors' that is no integer");
  try {
    Tensors tensors;
    for (const Json& entry : list) {
      tensors.push_back({text_from_json(entry.at("name")),
                         Tensor::empty(dtype_from_json(entry.at("dtype")), entry.at("shape").get<Shape>())});
    }
    return tensors;
  } catch (const Json::exception& error) {
    fail_runtime("a message is malformed: {}", error.what());
  }
}

}  // namespace

bool StreamChannel::write(std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t put = ::send(socket_.get(), bytes.data(), bytes.size(), MSG_NOSIGNAL | MSG_DONTWAIT);
    if (put >= 0) {
      bytes.remove_prefix(static_cast<size_t>(put));
    } else if (errno == EAGAIN || errno == EINTR) {
      wait_(socket_.get(), POLLOUT);
    } else {
      return false;
    }
  }
  return true;
}

bool StreamChannel::read(void* out, size_t count) {
  for (size_t done = 0; done < count;) {
    const ssize_t got = recv(socket_.get(), static_cast<char*>(out) + done, count - done, MSG_DONTWAIT);
    if (got > 0) {
      done += static_cast<size_t>(got);
    } else if (got < 0 && (errno == EAGAIN || errno == EINTR)) {
      wait_(socket_.get(), POLLIN);
    } else {
      return false;
    }
  }
  return true;
}

bool StreamChannel::skip_past(std::string_view marker) {
  for (std::string last(marker.size(), '\0'); last != marker;) {
    last.erase(0, 1).push_back('\0');
    if (!read(&last.back(), 1)) return false;
  }
  return true;
}

bool StreamChannel::send(const Message& message) {
  Json json = fields_of(message);
  Json& list = json["tensors"] = Json::array();
  for (const auto& [name, tensor] : message.tensors)
    list.push_back({{"name", exact_text(name)}, {"dtype", to_string(tensor.dtype())}, {"shape", tensor.shape()}});
  bool is_open = write(framed(dump_json(json)));
  // Only the kernel reads the bytes, so a mapped file that has shrunk gives an error and not SIGBUS.
  for (const auto& [name, tensor] : message.tensors)
    is_open = is_open && write({reinterpret_cast<const char*>(tensor.data()), tensor.nbytes()});
  return is_open;
}

std::optional<Message> StreamChannel::receive() {
  FramePrefix prefix{};
  if (!read(prefix.data(), prefix.size())) return std::nullopt;
  std::string text(framed_length(prefix), '\0');
  if (!read(text.data(), text.size())) return std::nullopt;
  const Json json = parse_json(text, "a message");
  Message message = message_from(json);
  message.tensors = empty_tensors(json.value("tensors", Json::array()));
  for (auto& [name, tensor] : message.tensors) {
    if (!read(const_cast<std::byte*>(tensor.data()), tensor.nbytes())) return std::nullopt;
  }
  return message;
}

}  // namespace twinrun
