#include "taps.h"

#include <algorithm>
#include <cmath>

namespace npucore {
namespace {

constexpr double kPi = 3.14159265358979323846;

struct Tap {
  int64_t source;
  double weight;
};

double sinc(double x) {
  return x == 0 ? 1 : std::sin(x * kPi) / (x * kPi);
}

double cubic_tail(double distance, double sharpness) {
  return (((distance - 5) * distance + 8) * distance - 4) * sharpness;
}

double pillow_filter(const std::string& name, double x) {
  const double distance = std::abs(x);
  if (name == "box") return x > -0.5 && x <= 0.5 ? 1 : 0;
  if (name == "bilinear") return std::max(1 - distance, 0.0);
  if (name == "lanczos") return -3 <= x && x < 3 ? sinc(x) * sinc(x / 3) : 0;
  if (distance < 1) return (1.5 * distance - 2.5) * distance * distance + 1;
  return distance < 2 ? cubic_tail(distance, -0.5) : 0;
}

// Pillow's filters widen as they shrink an image, and their weights add up to one.
std::vector<Tap> like_pillow(const std::string& name, const Side& side, int64_t result) {
  const double scale = static_cast<double>(side.source) / static_cast<double>(side.resized);
  const double widening = std::max(scale, 1.0);
  const double radius = name == "box" ? 0.5 : name == "bilinear" ? 1 : name == "bicubic" ? 2 : 3;
  const double centre = (static_cast<double>(result) + 0.5) * scale;
  const auto edge = [&](double direction) {
    const double position = std::trunc(centre + direction * radius * widening + 0.5);
    return std::clamp<int64_t>(static_cast<int64_t>(position), 0, side.source);
  };
  std::vector<Tap> taps;
  double total = 0;
  for (int64_t source = edge(-1); source < edge(1); ++source) {
    const double x = (static_cast<double>(source) - centre + 0.5) * (1 / widening);
    taps.push_back({source, pillow_filter(name, x)});
    total += taps.back().weight;
  }
  for (Tap& tap : taps) tap.weight /= total == 0 ? 1 : total;
  return taps;
}

std::vector<Tap> like_opencv(const std::string& name, const Side& side, int64_t result) {
  const auto at = static_cast<double>(result);
  const auto source = static_cast<double>(side.source);
  const auto resized = static_cast<double>(side.resized);
  if (name == "nearest") return {{static_cast<int64_t>(at * (1 / (resized / source))), 1}};
  const double centre = (at + 0.5) * source / resized - 0.5;
  const int64_t radius = name == "bilinear" ? 1 : 2;
  std::vector<Tap> taps;
  for (int64_t step = 1 - radius; step <= radius; ++step) {
    const int64_t tap = static_cast<int64_t>(std::floor(centre)) + step;
    const double distance = std::abs(static_cast<double>(tap) - centre);
    const double near = (1.25 * distance + 0.75 - 3) * distance * distance + 1;
    const double cubic = distance <= 1 ? near : cubic_tail(distance, -0.75);
    taps.push_back({tap, radius == 1 ? 1 - distance : cubic});
  }
  return taps;
}

std::vector<std::vector<Tap>> every_tap(const Scaling& scaling, const Side& side, int64_t first,
                                        int64_t last) {
  std::vector<std::vector<Tap>> all;
  if (scaling.matches == "pillow" && scaling.interpolation == "nearest") {
    // Pillow adds up its steps, with all the errors of that.
    const double scale = static_cast<double>(side.source) / static_cast<double>(side.resized);
    double position = scale / 2;
    for (int64_t result = 0; result < last; ++result, position += scale) {
      if (result >= first) all.push_back({{static_cast<int64_t>(position), 1}});
    }
    return all;
  }
  const auto of_one = scaling.matches == "pillow" ? like_pillow : like_opencv;
  for (int64_t result = first; result < last; ++result) {
    std::vector<Tap>& own = all.emplace_back(of_one(scaling.interpolation, side, result));
    while (own.size() > 1 && own.back().weight == 0) own.pop_back();
  }
  return all;
}

}  // namespace

Taps taps_of(const Scaling& scaling, const Side& side, int64_t length) {
  const int64_t first = std::max<int64_t>(side.start, 0);
  const auto all = every_tap(scaling, side, first, std::min(side.start + length, side.resized));
  Taps taps;
  taps.first_result = static_cast<size_t>(first - side.start);
  taps.results = all.size();
  for (const auto& own : all) taps.width = std::max(taps.width, own.size());
  for (const auto& own : all) {
    for (size_t at = 0; at < taps.width; ++at) {
      const Tap tap = at < own.size() ? own[at] : Tap{own.empty() ? 0 : own.back().source, 0};
      const int64_t source = std::clamp<int64_t>(tap.source, 0, side.source - 1);
      taps.sources.push_back(static_cast<size_t>(source));
      if (scaling.rounds_between_sides()) {
        const double scaled = std::ldexp(tap.weight, kWeightBits);
        taps.whole.push_back(static_cast<int32_t>(scaled + std::copysign(0.5, scaled)));
      } else {
        taps.real.push_back(static_cast<float>(tap.weight));
      }
    }
  }
  taps.begin = *std::min_element(taps.sources.begin(), taps.sources.end());
  taps.end = *std::max_element(taps.sources.begin(), taps.sources.end()) + 1;
  return taps;
}

}  // namespace npucore
