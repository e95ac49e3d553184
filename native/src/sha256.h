// This file computes SHA-256 as FIPS 180-4 defines it. Android's NDK has no library for that.
#pragma once

#include <istream>
#include <string>

namespace npucore {

// Returns the digest of the rest of `stream`, in hexadecimal.
std::string sha256(std::istream& stream);

}  // namespace npucore
