#include "nn/resample/windows.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <list>
#include <mutex>

#include "base/errors.h"
#include "core/backend.h"
#include "core/recording.h"
#include "numweft/creation.h"

namespace numweft::nn {
namespace {

using Method = AxisRule::Method;

struct Window {
  int64_t first = 0;
  int64_t count = 0;
  int64_t first_weight = 0;
};

/// A window of pooling has one weight, which is its divisor. One of resizing has one for each tap.
struct Table {
  std::vector<Window> windows;
  std::vector<double> weights;
};

bool pools(const AxisRule& rule) { return rule.method <= Method::kAdaptive; }

/// Keys's cubic convolution, with the -0.75 that PyTorch and OpenCV use.
double cubic(double distance) {
  constexpr double kA = -0.75;
  const double d = distance;
  return d <= 1 ? ((kA + 2) * d - (kA + 3)) * d * d + 1 : kA * (((d - 5) * d + 8) * d - 4);
}

Window pooling_window(const AxisRule& rule, int64_t i, std::vector<double>& weights) {
  Window window;
  int64_t counted = 0;
  if (rule.method == Method::kAdaptive) {
    window.first = i * rule.inputs / rule.outputs;
    counted = window.count = ceil_div((i + 1) * rule.inputs, rule.outputs) - window.first;
  } else {
    const int64_t start = i * rule.stride - rule.padding;
    const int64_t skipped = ceil_div(std::max<int64_t>(-start, 0), rule.dilation);
    const int64_t end = std::min(rule.taps, ceil_div(rule.inputs - start, rule.dilation));
    window = {std::min(start + skipped * rule.dilation, rule.inputs - 1),
              std::max<int64_t>(end - skipped, 0)};
    counted = rule.counts_padding ? std::min(rule.taps, rule.inputs + rule.padding - start)
                                  : window.count;
  }
  window.first_weight = std::ssize(weights);
  weights.push_back(static_cast<double>(rule.divisor != 0 ? rule.divisor : counted));
  return window;
}

/// Taps beyond an end of the axis add their weights to the element at that end.
Window resizing_window(const AxisRule& rule, int64_t i, std::vector<double>& weights) {
  const int64_t taps = rule.most_taps();
  const double place = static_cast<double>(i) + rule.center;
  // PyTorch computes the nearest index in float32. Match it, since pretrained weights depend on
  // which element is chosen.
  const double source = taps == 1 ? static_cast<float>(place) * static_cast<float>(rule.ratio)
                                  : place * rule.ratio - rule.center;
  const int64_t start = static_cast<int64_t>(std::floor(source)) - (taps - 1) / 2;
  const auto inside = [&](int64_t position) {
    return std::clamp<int64_t>(position, 0, rule.inputs - 1);
  };
  const Window window{inside(start), inside(start + taps - 1) - inside(start) + 1,
                      std::ssize(weights)};
  weights.resize(weights.size() + window.count);
  for (int64_t position = start; position < start + taps; ++position) {
    const double distance = std::abs(source - static_cast<double>(position));
    weights[window.first_weight + inside(position) - window.first] += taps == 1   ? 1
                                                                      : taps == 2 ? 1 - distance
                                                                                  : cubic(distance);
  }
  return window;
}

/// For each input, the outputs from the first to the last that read it.
Table transposed(const AxisRule& rule, const Table& table) {
  Table result{std::vector<Window>(rule.inputs), {}};
  for (int64_t i = 0; i < rule.outputs; ++i) {
    const Window& window = table.windows[i];
    for (int64_t tap = 0; tap < window.count; ++tap) {
      Window& readers = result.windows[window.first + tap * rule.dilation];
      if (readers.count == 0) readers.first = readers.first_weight = i;
      readers.count = i + 1 - readers.first;
    }
  }
  for (int64_t i = 0, previous = 0; i < rule.inputs; ++i) {
    Window& readers = result.windows[i];
    // An empty window stays near its neighbours, whose loads it then shares.
    previous = readers.first = readers.count > 0 ? readers.first : previous;
    if (pools(rule) || readers.count == 0) continue;
    readers.first_weight = std::ssize(result.weights);
    for (const Window& window : std::span(table.windows).subspan(readers.first, readers.count))
      result.weights.push_back(table.weights[window.first_weight + i - window.first]);
  }
  if (pools(rule)) {
    for (const double divisor : table.weights) result.weights.push_back(1 / divisor);
  }
  return result;
}

ResampleAxis tabulated(const AxisRule& rule, bool is_transposed, std::optional<DType> weights,
                       Device device) {
  Table table;
  for (int64_t i = 0; i < rule.outputs; ++i)
    table.windows.push_back(
        (pools(rule) ? pooling_window : resizing_window)(rule, i, table.weights));
  if (is_transposed) table = transposed(rule, table);
  if (std::max(rule.inputs, std::ssize(table.weights)) > INT32_MAX / ResampleAxis::kColumns)
    fail<ValueError>("resample: an axis of {} elements, which becomes one of {}, is too long",
                     rule.inputs, rule.outputs);

  ResampleAxis axis{
      .taps = 1, .step = is_transposed ? 1 : rule.dilation, .code_bits = rule.code_bits()};
  std::vector<int32_t> rows;
  for (const auto [first, count, first_weight] : table.windows) {
    for (const int64_t number : {first, count, first_weight, int64_t{0}})
      rows.push_back(static_cast<int32_t>(number));
    axis.taps = std::max(axis.taps, count);
  }
  const PausedTracer paused;
  axis.windows = asarray(rows, {.device = device});
  if (weights) axis.weights = asarray(table.weights, {weights, device});
  return axis;
}

}  // namespace

int64_t AxisRule::reach() const {
  return std::min(inputs, method == Method::kSliding ? (taps - 1) * dilation + 1 : most_taps());
}

int64_t AxisRule::most_taps() const {
  switch (method) {
    case Method::kSliding: return std::min(taps, inputs);
    case Method::kAdaptive: return ceil_div(inputs, outputs) + (inputs % outputs != 0 ? 1 : 0);
    case Method::kNearest: return 1;
    default: return method == Method::kLinear ? 2 : 4;
  }
}

int AxisRule::code_bits() const {
  return static_cast<int>(std::bit_width(static_cast<uint64_t>(reach() - 1)));
}

ResampleAxis windows_of(const AxisRule& rule, bool is_transposed, std::optional<DType> weights,
                        Backend& backend) {
  constexpr size_t kMostEntries = 256;
  constexpr int64_t kMostBytes = 128 << 20;
  using Key = std::tuple<AxisRule, bool, std::optional<DType>, Backend*>;
  using Entry = std::pair<Key, ResampleAxis>;
  static std::mutex mutex;
  // An LRU cache, with the most recent entry first. It is never destroyed, as its devices may be
  // gone by exit. It is skipped when it is locked, so a child that was forked then cannot deadlock.
  static auto& entries = *new std::list<Entry>;
  const Key key{rule, is_transposed, weights, &backend};
  if (const std::unique_lock lock(mutex, std::try_to_lock); lock) {
    if (const auto found = std::ranges::find(entries, key, &Entry::first); found != entries.end()) {
      entries.splice(entries.begin(), entries, found);
      return found->second;
    }
  }
  ResampleAxis axis = tabulated(rule, is_transposed, weights, backend.device());
  if (const std::unique_lock lock(mutex, std::try_to_lock); lock) {
    int64_t bytes = 0;
    size_t count = 1;
    entries.remove_if([&](const Entry& entry) {
      return (bytes += 2 * entry.second.windows.nbytes()) > kMostBytes || ++count > kMostEntries;
    });
    entries.emplace_front(key, axis);
  }
  return axis;
}

}  // namespace numweft::nn
