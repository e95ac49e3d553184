// This file works out where a frame's pixels go, as npucore's resize, letterbox and crops do.
#pragma once

#include <array>

#include "description.h"

namespace npucore {

// One side of a frame is resized to `resized`. The result then starts `start` pixels into that,
// which is negative if a border comes first.
struct Side {
  int64_t source = 0;
  int64_t resized = 0;
  int64_t start = 0;
};

struct Placement {
  Side rows;
  Side columns;

  // Returns the offsets, the scales and the frame's size, each for x, y and what is neither.
  std::array<double, 9> as_tensor() const;
};

// Throws an Error if no image for the network can be made of a frame of this size.
Placement place(const Scaling& scaling, int64_t height, int64_t width);

}  // namespace npucore
