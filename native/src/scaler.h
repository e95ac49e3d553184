// This file makes the network's image of a camera's frame, and touches only the pixels that count.
#pragma once

#include "taps.h"

namespace npucore {

// It gives the very bytes of npucore's own steps. `run` allocates nothing.
class Scaler {
 public:
  explicit Scaler(const Scaling& scaling) : scaling_(scaling), image_(scaling.output.bytes()) {}

  // Returns how many bytes the frame's first plane spans. After an Error, nothing has changed.
  size_t bind(npucore_frame frame);
  void run();

  const Placement& placement() const { return work_.placement; }
  uint8_t* image() { return image_.data(); }

  // This is all that depends on the size of the frames. Pixels between the passes have 4 bytes.
  struct Work {
    Placement placement;
    Taps rows;
    Taps columns;
    bool starts_with_height = false;
    std::vector<uint32_t> converted;     // The latest rows of a YUV frame,
    std::vector<size_t> converted_rows;  // and which ones they are.
    std::vector<const uint8_t*> lines;
    std::vector<uint32_t> strip;
    std::vector<uint32_t> half_done;
    std::vector<uint32_t> done;
    std::vector<float> sums;
  };

 private:
  Work work_for(const Placement& placement) const;

  const Scaling& scaling_;
  npucore_frame frame_{};
  Work work_;
  std::vector<uint8_t> image_;
};

}  // namespace npucore
