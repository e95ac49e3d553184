// This file gives the weights with which one side of a frame is resized, as npucore has them.
#pragma once

#include <vector>

#include "placement.h"

namespace npucore {

// Pillow weighs pixels in fixed point, with this many bits behind the point.
constexpr int kWeightBits = 22;

// Each result that is kept is a sum over `width` taps. It has `whole` weights if the rounding
// follows Pillow's, and otherwise `real` ones.
struct Taps {
  size_t first_result = 0;  // The border ahead of the results.
  size_t results = 0;
  size_t width = 0;
  size_t begin = 0;  // The taps read only the pixels from here,
  size_t end = 0;    // and up to here.
  std::vector<size_t> sources;
  std::vector<int32_t> whole;
  std::vector<float> real;
};

// Returns the taps of those of a side's results that lie in an image of `length` pixels.
Taps taps_of(const Scaling& scaling, const Side& side, int64_t length);

}  // namespace npucore
