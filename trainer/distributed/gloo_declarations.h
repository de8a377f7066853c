#pragma once

#include <chrono>
#include <memory>
#include <string>
#include <vector>

/// Gloo is inside LibTorch, which does not ship its headers. ProcessGroupGloo.hpp needs only these
/// names to parse, and nothing of ours makes or calls one of them. The build has this file stand in
/// for each of the headers.
namespace gloo {

class Context {
 public:
  void setTimeout(std::chrono::milliseconds timeout);
};

namespace transport {
class Device;
class UnboundBuffer {};
}  // namespace transport

namespace rendezvous {
class Store {
 public:
  virtual ~Store() = default;
  virtual void set(const std::string& key, const std::vector<char>& value) = 0;
  virtual std::vector<char> get(const std::string& key) = 0;
  virtual void wait(const std::vector<std::string>& keys) = 0;
  virtual void wait(const std::vector<std::string>& keys,
                    const std::chrono::milliseconds& timeout) = 0;
};
}  // namespace rendezvous

}  // namespace gloo
