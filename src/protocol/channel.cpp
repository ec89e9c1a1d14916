#include "protocol/channel.h"

#include <array>
#include <cerrno>
#include <cstring>

#include <poll.h>
#include <sys/socket.h>

#include "protocol/encoding.h"

namespace twinrun {
namespace {

// The argument of sendmsg and recvmsg: a buffer, and room for one file descriptor.
struct SocketMessage {
  SocketMessage(char* data, size_t size) : bytes{data, size} {
    header.msg_iov = &bytes;
    header.msg_iovlen = 1;
    header.msg_control = control.data();
    header.msg_controllen = control.size();
  }
  alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(int))> control{};
  iovec bytes;
  msghdr header{};
};

void wait_forever(int fd, short events) {
  pollfd watched{.fd = fd, .events = events};
  poll(&watched, 1, -1);
}

}  // namespace

Channel::Channel(Descriptor socket, Wait wait)
    : socket_(std::move(socket)), wait_(wait ? std::move(wait) : wait_forever) {}

bool Channel::send(const Message& message) {
  const Encoded encoded = encode(message, may_repeat_);
  std::string frame = framed(encoded.json);
  for (size_t done = 0; done < frame.size();) {
    SocketMessage packet(frame.data() + done, frame.size() - done);
    if (done == 0 && encoded.memory.is_open()) {
      cmsghdr* rights = CMSG_FIRSTHDR(&packet.header);
      rights->cmsg_level = SOL_SOCKET;
      rights->cmsg_type = SCM_RIGHTS;
      rights->cmsg_len = CMSG_LEN(sizeof(int));
      const int fd = encoded.memory.get();
      std::memcpy(CMSG_DATA(rights), &fd, sizeof fd);
    } else {
      packet.header.msg_controllen = 0;
    }
    const ssize_t put = sendmsg(socket_.get(), &packet.header, MSG_NOSIGNAL | MSG_DONTWAIT);
    if (put >= 0) {
      done += static_cast<size_t>(put);
    } else if (errno == EAGAIN || errno == EINTR) {
      wait_(socket_.get(), POLLOUT);
    } else {
      return false;
    }
  }
  return true;
}

bool Channel::read_exactly(char* out, size_t count, Descriptor& memory) {
  for (size_t done = 0; done < count;) {
    SocketMessage packet(out + done, count - done);
    const ssize_t got = recvmsg(socket_.get(), &packet.header, MSG_DONTWAIT | MSG_CMSG_CLOEXEC);
    if (got < 0 && (errno == EAGAIN || errno == EINTR)) {
      wait_(socket_.get(), POLLIN);
      continue;
    }
    if (got <= 0) return false;
    if (const cmsghdr* rights = CMSG_FIRSTHDR(&packet.header); rights != nullptr && rights->cmsg_type == SCM_RIGHTS) {
      int fd = -1;
      std::memcpy(&fd, CMSG_DATA(rights), sizeof fd);
      memory = Descriptor(fd);
    }
    done += static_cast<size_t>(got);
  }
  return true;
}

std::optional<Message> Channel::receive() {
  Encoded encoded;
  FramePrefix prefix{};
  if (!read_exactly(prefix.data(), prefix.size(), encoded.memory)) return std::nullopt;
  encoded.json.resize(framed_length(prefix));
  if (!read_exactly(encoded.json.data(), encoded.json.size(), encoded.memory)) return std::nullopt;
  Message message = decode(encoded, any_file_);
  may_repeat_ = message.sender_reads_repeat;
  return message;
}

}  // namespace twinrun
