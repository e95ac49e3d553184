#include "scaler.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "error.h"

namespace npucore {
namespace {

// The loops below are written for a compiler to vectorise: fixed counts over plain arrays.
constexpr size_t kLanes = 32;
constexpr size_t kPixelBytes = 4;
constexpr size_t kStripRows = kLanes / kPixelBytes;
constexpr size_t kMostStride = size_t{1} << 17;

uint8_t* bytes_of(uint32_t* pixels) {
  return reinterpret_cast<uint8_t*>(pixels);
}

// Returns a pixel whose red byte comes first in memory, as on every target of this runtime.
uint32_t packed(int32_t red, int32_t green, int32_t blue, int fraction_bits) {
  const auto level = [&](int32_t sum) {
    return static_cast<uint32_t>(std::clamp(sum >> fraction_bits, 0, 255));
  };
  return level(red) | level(green) << 8 | level(blue) << 16;
}

void from_yuv(const Scaling& scaling, const uint8_t* __restrict luma,
              const uint8_t* __restrict chroma, size_t pairs, uint32_t* __restrict pixels) {
  const auto weights = scaling.yuv_weights;
  const int32_t black = scaling.yuv_black;
  const size_t first = scaling.layout == "nv21" ? 2 : 1;
  const size_t second = 3 - first;
  for (size_t pair = 0; pair < pairs; ++pair) {
    const auto sum = [&](size_t row, size_t half) {
      return weights[row] * (luma[2 * pair + half] - black) + 128 +
             (weights[row + first] * (chroma[2 * pair] - 128) +
              weights[row + second] * (chroma[2 * pair + 1] - 128));
    };
    pixels[2 * pair] = packed(sum(0, 0), sum(3, 0), sum(6, 0), 8);
    pixels[2 * pair + 1] = packed(sum(0, 1), sum(3, 1), sum(6, 1), 8);
  }
}

// Writes Pillow's rounded sum over `count` lines, for each of kLanes bytes or fewer.
template <typename Line>
void weigh(const Line& line, const int32_t* weights, size_t count, size_t lanes, uint8_t* result) {
  std::array<int32_t, kLanes> sums;
  sums.fill(1 << (kWeightBits - 1));
  for (size_t tap = 0; tap < count; ++tap) {
    const uint8_t* bytes = line(tap);
    for (size_t lane = 0; lane < lanes; ++lane) sums[lane] += weights[tap] * bytes[lane];
  }
  for (size_t lane = 0; lane < lanes; ++lane) {
    result[lane] = static_cast<uint8_t>(std::clamp(sums[lane] >> kWeightBits, 0, 255));
  }
}

// Returns the same sum for one result in each row of a strip. Shifts part the colours quickest.
std::array<uint32_t, kStripRows> weigh_strip(const uint32_t* strip, const Taps& taps,
                                             size_t result) {
  std::array<std::array<int32_t, kStripRows>, 3> sums;
  for (auto& colour : sums) colour.fill(1 << (kWeightBits - 1));
  for (size_t tap = result * taps.width; tap < (result + 1) * taps.width; ++tap) {
    const uint32_t* pixels = strip + (taps.sources[tap] - taps.begin) * kStripRows;
    const int32_t weight = taps.whole[tap];
#pragma GCC unroll 1
    for (size_t row = 0; row < kStripRows; ++row) {
      sums[0][row] += weight * static_cast<int32_t>(pixels[row] & 255);
      sums[1][row] += weight * static_cast<int32_t>(pixels[row] >> 8 & 255);
      sums[2][row] += weight * static_cast<int32_t>(pixels[row] >> 16 & 255);
    }
  }
  std::array<uint32_t, kStripRows> pixels;
#pragma GCC unroll 1
  for (size_t row = 0; row < kStripRows; ++row) {
    pixels[row] = packed(sums[0][row], sums[1][row], sums[2][row], kWeightBits);
  }
  return pixels;
}

// One run. Its rows hold the columns that the taps read, at `step_` bytes a pixel.
class Pass {
 public:
  Pass(const Scaling& scaling, const npucore_frame& frame, Scaler::Work& work)
      : scaling_(scaling),
        frame_(frame),
        work_(work),
        rows_(work.rows),
        columns_(work.columns),
        span_(columns_.end - columns_.begin),
        step_(scaling.is_yuv() ? kPixelBytes : scaling.channels()) {
    std::fill(work.converted_rows.begin(), work.converted_rows.end(), SIZE_MAX);
  }

  void run(uint8_t* image) {
    const auto of_frame = [&](size_t row) { return frame_row(row); };
    uint32_t* half_done = work_.half_done.data();
    if (!scaling_.rounds_between_sides()) {
      resize_in_floats();
    } else if (work_.starts_with_height) {
      resize_height(of_frame, span_ * step_, span_, half_done);
      const auto shortened = [&](size_t row) { return bytes_of(half_done + row * span_); };
      resize_width(shortened, 0, rows_.results, work_.done.data());
    } else {
      const size_t width = columns_.results;
      resize_width(of_frame, rows_.begin, rows_.end, half_done);
      const auto narrowed = [&](size_t row) {
        return bytes_of(half_done + (row - rows_.begin) * width);
      };
      resize_height(narrowed, width * kPixelBytes, width, work_.done.data());
    }
    write(image);
  }

 private:
  const uint8_t* frame_row(size_t row) {
    const auto* pixels = static_cast<const uint8_t*>(frame_.pixels) + row * frame_.row_stride;
    if (!scaling_.is_yuv()) return pixels + columns_.begin * step_;
    // The rows of one result follow each other, so each has a place of its own in this ring.
    const size_t place = row % work_.converted_rows.size();
    const size_t left = columns_.begin / 2 * 2;
    uint32_t* converted = work_.converted.data() + place * (span_ + 2);
    if (std::exchange(work_.converted_rows[place], row) != row) {
      const auto* chroma =
          static_cast<const uint8_t*>(frame_.chroma) + row / 2 * frame_.chroma_stride;
      from_yuv(scaling_, pixels + left, chroma + left, (columns_.end + 1 - left) / 2, converted);
    }
    return bytes_of(converted + (columns_.begin - left));
  }

  template <typename Row>
  void resize_height(const Row& row, size_t bytes, size_t stride, uint32_t* results) {
    const uint8_t** lines = work_.lines.data();
    for (size_t result = 0; result < rows_.results; ++result) {
      const size_t first_tap = result * rows_.width;
      for (size_t tap = 0; tap < rows_.width; ++tap)
        lines[tap] = row(rows_.sources[first_tap + tap]);
      const int32_t* weights = &rows_.whole[first_tap];
      uint8_t* target = bytes_of(results + result * stride);
      size_t at = 0;
      const auto line = [&](size_t tap) { return lines[tap] + at; };
      for (; at + kLanes <= bytes; at += kLanes)
        weigh(line, weights, rows_.width, kLanes, target + at);
      weigh(line, weights, rows_.width, bytes - at, target + at);
    }
  }

  // A few rows at a time are turned on their side, so that one tap reads them all at once.
  template <typename Row>
  void resize_width(const Row& row, size_t begin, size_t end, uint32_t* results) {
    uint32_t* strip = work_.strip.data();
    for (size_t top = begin; top < end; top += kStripRows) {
      const size_t height = std::min(kStripRows, end - top);
      for (size_t lane = 0; lane < height; ++lane) turn(row(top + lane), strip + lane);
      for (size_t result = 0; result < columns_.results; ++result) {
        const auto pixels = weigh_strip(strip, columns_, result);
        for (size_t lane = 0; lane < height; ++lane) {
          results[(top - begin + lane) * columns_.results + result] = pixels[lane];
        }
      }
    }
  }

  // It copies 4 bytes a pixel, as that is quickest, but none from beyond the row.
  void turn(const uint8_t* row, uint32_t* column) const {
    const size_t step = step_;
    const size_t span = span_;
    const size_t whole = span - std::min(span, (kPixelBytes - 1) / step);
    for (size_t at = 0; at < whole; ++at) {
      std::memcpy(column + at * kStripRows, row + at * step, kPixelBytes);
    }
    for (size_t at = whole; at < span; ++at) {
      std::memcpy(column + at * kStripRows, row + at * step, step);
    }
  }

  void resize_in_floats() {
    const size_t bytes = span_ * step_;
    float* __restrict sums = work_.sums.data();
    for (size_t result = 0; result < rows_.results; ++result) {
      std::fill_n(sums, bytes, 0.0F);
      for (size_t tap = result * rows_.width; tap < (result + 1) * rows_.width; ++tap) {
        const uint8_t* __restrict row = frame_row(rows_.sources[tap]);
        const float weight = rows_.real[tap];
        for (size_t at = 0; at < bytes; ++at) sums[at] += weight * static_cast<float>(row[at]);
      }
      finish_row(sums, &work_.done[result * columns_.results]);
    }
  }

  void finish_row(const float* __restrict sums, uint32_t* __restrict pixels) const {
    const size_t width = columns_.width;
    const size_t step = step_;
    const size_t begin = columns_.begin;
    const size_t* sources = columns_.sources.data();
    const float* weights = columns_.real.data();
    float* __restrict totals = work_.sums.data() + (span_ + 1) * kPixelBytes;
    for (size_t result = 0; result < columns_.results; ++result) {
      std::array<float, kPixelBytes> total{};
      for (size_t tap = result * width; tap < (result + 1) * width; ++tap) {
        std::array<float, kPixelBytes> pixel;
        std::memcpy(&pixel, sums + (sources[tap] - begin) * step, sizeof pixel);
        for (size_t at = 0; at < kPixelBytes; ++at) total[at] += weights[tap] * pixel[at];
      }
      std::copy(total.begin(), total.end(), totals + result * kPixelBytes);
    }
    uint8_t* __restrict levels = bytes_of(pixels);
    for (size_t at = 0, end = columns_.results * kPixelBytes; at < end; ++at) {
      // NOLINTNEXTLINE(bugprone-incorrect-roundings): the host rounds so, and negatives become 0.
      const auto level = static_cast<int32_t>(totals[at] + 0.5F);
      levels[at] = static_cast<uint8_t>(std::clamp(level, 0, 255));
    }
  }

  void write(uint8_t* image) const {
    const auto width = static_cast<size_t>(scaling_.output.shape[2]);
    const size_t channels = scaling_.channels();
    const size_t count = columns_.results;
    const size_t red = scaling_.swaps_channels ? channels - 1 : 0;
    for (size_t row = 0; row < rows_.results; ++row) {
      const uint8_t* pixel = bytes_of(&work_.done[row * count]);
      uint8_t* target =
          image + ((rows_.first_result + row) * width + columns_.first_result) * channels;
      for (size_t at = 0; at < count; ++at, pixel += kPixelBytes, target += channels) {
        target[0] = pixel[red];
        if (channels == 1) continue;
        target[1] = pixel[1];
        target[2] = pixel[2 - red];
      }
    }
  }

  const Scaling& scaling_;
  const npucore_frame& frame_;
  Scaler::Work& work_;
  const Taps& rows_;
  const Taps& columns_;
  size_t span_;
  size_t step_;
};

#if defined(__x86_64__) && defined(__GNUC__) && !defined(_WIN32)
// Plain x86-64 cannot multiply 32-bit lanes. MinGW misaligns the stack for wider ones.
__attribute__((target("avx2"), flatten)) void run_with_avx2(Pass& pass, uint8_t* image) {
  pass.run(image);
}

void run_quickest(Pass& pass, uint8_t* image) {
  __builtin_cpu_supports("avx2") ? run_with_avx2(pass, image) : pass.run(image);
}
#else
void run_quickest(Pass& pass, uint8_t* image) {
  pass.run(image);
}
#endif

size_t checked_stride(size_t stride, size_t least) {
  if (stride != 0 && (stride < least || stride > kMostStride)) {
    throw Error(NPUCORE_ERROR_BUFFER, "a row of the frame has " + std::to_string(least) +
                                          " bytes, so its stride cannot be " +
                                          std::to_string(stride) + ". Count it in bytes.");
  }
  return stride == 0 ? least : stride;
}

}  // namespace

size_t Scaler::bind(npucore_frame frame) {
  const auto side = [](size_t pixels) {
    return static_cast<int64_t>(std::min(pixels, kMostStride));
  };
  const Placement placement = place(scaling_, side(frame.height), side(frame.width));
  if (frame.pixels == nullptr) throw Error(NPUCORE_ERROR_BUFFER, "the frame's pixels are null.");
  const size_t row_bytes = frame.width * (scaling_.is_yuv() ? 1 : scaling_.channels());
  frame.row_stride = checked_stride(frame.row_stride, row_bytes);
  if (scaling_.is_yuv() && frame.chroma == nullptr) {
    frame.chroma = static_cast<const uint8_t*>(frame.pixels) + frame.height * frame.row_stride;
  }
  if (scaling_.is_yuv()) {
    const size_t stride = frame.chroma_stride == 0 ? frame.row_stride : frame.chroma_stride;
    frame.chroma_stride = checked_stride(stride, row_bytes);
  }
  if (frame.height != frame_.height || frame.width != frame_.width) {
    work_ = work_for(placement);
    std::fill(image_.begin(), image_.end(), scaling_.border);
  }
  frame_ = frame;
  return (frame.height - 1) * frame.row_stride + row_bytes;
}

Scaler::Work Scaler::work_for(const Placement& placement) const {
  Work work;
  work.placement = placement;
  const Taps& rows = work.rows = taps_of(scaling_, placement.rows, scaling_.output.shape[1]);
  const Taps& columns = work.columns =
      taps_of(scaling_, placement.columns, scaling_.output.shape[2]);
  const int64_t lost_rows = placement.rows.source - placement.rows.resized;
  const int64_t lost_columns = placement.columns.source - placement.columns.resized;
  work.starts_with_height =
      scaling_.may_start_with_height && lost_rows > std::max<int64_t>(0, 2 * lost_columns);
  const size_t span = columns.end - columns.begin;
  work.converted_rows.resize(scaling_.is_yuv() ? rows.width : 0);
  work.converted.resize(work.converted_rows.size() * (span + 2));
  work.lines.resize(rows.width);
  work.done.resize(rows.results * columns.results);
  if (scaling_.rounds_between_sides()) {
    work.strip.resize(span * kStripRows);
    work.half_done.resize(work.starts_with_height ? rows.results * span
                                                  : (rows.end - rows.begin) * columns.results);
  } else {
    work.sums.resize((span + 1 + columns.results) * kPixelBytes);
  }
  return work;
}

void Scaler::run() {
  Pass pass(scaling_, frame_, work_);
  run_quickest(pass, image_.data());
}

}  // namespace npucore
