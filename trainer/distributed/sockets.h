#pragma once

#include <string>

#include "io/file.h"

namespace ckpt::train {

/// Whether `host` says so itself. A machine's own name may resolve to loopback and still be meant
/// for other machines.
bool is_loopback(const std::string& host);

/// If `port` is 0, it receives a free one.
Descriptor listen_on(const std::string& host, int& port);

/// This machine's address on its way to `host`. Nothing is sent.
std::string own_address_towards(const std::string& host);

}  // namespace ckpt::train
