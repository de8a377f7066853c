#include "distributed/sockets.h"

#include <netdb.h>
#include <sys/socket.h>

#include <array>
#include <memory>

#include "core/fail.h"

namespace ckpt::train {
namespace {

using Address = std::unique_ptr<addrinfo, void (*)(addrinfo*)>;

Address resolve(const std::string& host, int port, int socket_type) {
  const addrinfo hints{.ai_family = host == "localhost" ? AF_INET : AF_UNSPEC,
                       .ai_socktype = socket_type};
  addrinfo* found = nullptr;
  const int status = ::getaddrinfo(host.c_str(), std::to_string(port).c_str(), &hints, &found);
  if (status != 0) fail(Fault::io, "{}: cannot resolve: {}", host, ::gai_strerror(status));
  return {found, ::freeaddrinfo};
}

Descriptor socket_for(const Address& address, const std::string& name) {
  Descriptor socket(::socket(address->ai_family, address->ai_socktype | SOCK_CLOEXEC, 0), name);
  if (!socket) fail_system(name, "open a socket");
  return socket;
}

std::pair<std::string, int> own_end_of(const Descriptor& socket) {
  sockaddr_storage storage{};
  auto* address = reinterpret_cast<sockaddr*>(&storage);
  socklen_t size = sizeof storage;
  std::array<char, NI_MAXHOST> host{};
  std::array<char, NI_MAXSERV> port{};
  if (::getsockname(socket.fd(), address, &size) != 0 ||
      ::getnameinfo(address, size, host.data(), host.size(), port.data(), port.size(),
                    NI_NUMERICHOST | NI_NUMERICSERV) != 0) {
    fail_system(socket.name(), "name a socket");
  }
  return {host.data(), std::atoi(port.data())};
}

}  // namespace

bool is_loopback(const std::string& host) {
  return host == "localhost" || host == "::1" || host.starts_with("127.");
}

Descriptor listen_on(const std::string& host, int& port) {
  const Address address = resolve(host, port, SOCK_STREAM);
  Descriptor socket = socket_for(address, fmt::format("{}:{}", host, port));
  const int yes = 1;
  ::setsockopt(socket.fd(), SOL_SOCKET, SO_REUSEADDR, &yes, sizeof yes);
  if (::bind(socket.fd(), address->ai_addr, address->ai_addrlen) != 0 ||
      ::listen(socket.fd(), SOMAXCONN) != 0) {
    fail_system(socket.name(), "listen");
  }
  port = own_end_of(socket).second;
  return socket;
}

std::string own_address_towards(const std::string& host) {
  const Address address = resolve(host, 1, SOCK_DGRAM);
  const Descriptor socket = socket_for(address, host);
  if (::connect(socket.fd(), address->ai_addr, address->ai_addrlen) != 0) {
    fail_system(host, "find a route");
  }
  return own_end_of(socket).first;
}

}  // namespace ckpt::train
