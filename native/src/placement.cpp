#include "placement.h"

#include <algorithm>
#include <cmath>

#include "error.h"

namespace npucore {
namespace {

constexpr int64_t kMostPixels = 100'000'000;

std::string size_text(int64_t height, int64_t width) {
  return std::to_string(height) + " x " + std::to_string(width);
}

double ratio(int64_t over, int64_t under) {
  return static_cast<double>(over) / static_cast<double>(under);
}

int64_t rounded_to_even(double value) {
  return static_cast<int64_t>(std::nearbyint(value));
}

std::array<int64_t, 2> resized_size(const Scaling& scaling, int64_t height, int64_t width) {
  const auto [rows, columns] = scaling.size;
  if (scaling.fit == "size") return scaling.size;
  if (scaling.fit == "height") return {rows, (width * rows + height - 1) / height};
  if (scaling.fit == "short_side") {
    const int64_t shorter = std::min(height, width);
    return {height * rows / shorter, width * rows / shorter};
  }
  if (scaling.fit != "letterbox") return {height, width};
  const double scale = std::min(ratio(rows, height), ratio(columns, width));
  const auto scaled = [&](int64_t side) {
    return std::max<int64_t>(1, rounded_to_even(static_cast<double>(side) * scale));
  };
  return {scaled(height), scaled(width)};
}

int64_t start_of(const Scaling& scaling, int64_t margin, int64_t corner) {
  if (scaling.crop == "corner") return corner;
  return scaling.crop == "even" ? rounded_to_even(ratio(margin, 2)) : margin / 2;
}

}  // namespace

std::array<double, 9> Placement::as_tensor() const {
  return {-ratio(columns.start, 1),
          -ratio(rows.start, 1),
          0,
          ratio(columns.resized, columns.source),
          ratio(rows.resized, rows.source),
          1,
          ratio(columns.source, 1),
          ratio(rows.source, 1),
          0};
}

Placement place(const Scaling& scaling, int64_t height, int64_t width) {
  const auto refusal = [&](const std::string& problem) {
    return Error(NPUCORE_ERROR_ARGUMENT, "a frame of " + size_text(height, width) + problem);
  };
  if (std::min(height, width) < 1 || std::max(height, width) > kMostFrameSide) {
    throw refusal(" cannot be taken. Each side must be from 1 to 8192 pixels.");
  }
  if (scaling.is_yuv() && (height % 2 != 0 || width % 2 != 0)) {
    throw refusal(" cannot be " + scaling.layout + ", whose sides are even.");
  }
  const auto [rows, columns] = resized_size(scaling, height, width);
  if (rows * columns > kMostPixels) throw refusal(" is too narrow to resize. Crop it first.");
  const int64_t spare_rows = rows - scaling.output.shape[1];
  const int64_t spare_columns = columns - scaling.output.shape[2];
  const int64_t top = start_of(scaling, spare_rows, scaling.corner[0]);
  const int64_t left = start_of(scaling, spare_columns, scaling.corner[1]);
  const bool fits =
      scaling.fit == "letterbox" ? spare_rows <= 0 && spare_columns <= 0
      : scaling.crop.empty()
          ? spare_rows == 0 && spare_columns == 0
          : std::min({spare_rows, spare_columns, spare_rows - top, spare_columns - left}) >= 0;
  if (!fits) {
    throw refusal(" gives " + size_text(rows, columns) + ", but the model needs " +
                  size_text(scaling.output.shape[1], scaling.output.shape[2]) + " of that.");
  }
  return {{height, rows, top}, {width, columns, left}};
}

}  // namespace npucore
