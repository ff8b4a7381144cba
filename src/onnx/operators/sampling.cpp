// Resizing, and sampling images at given points.

#include "numweft/images.h"
#include "onnx/operators/operators.h"

namespace numweft::onnx {
namespace {

enum class Mode : uint8_t { kNearest, kLinear, kCubic };
enum class Coordinates : uint8_t {
  kHalfPixel,
  kSymmetric,
  kPytorch,
  kAlignCorners,
  kAsymmetric,
  kCrop
};

struct ResizedAxis {
  int64_t inputs;
  int64_t outputs;
  double scale = 1;
  /// The region that is cropped, from 0 to 1.
  double start = 0;
  double end = 1;

  bool is_unchanged() const { return inputs == outputs && scale == 1 && start == 0 && end == 1; }
};

class Resizer {
 public:
  explicit Resizer(const Context& c)
      : c_(c),
        is_upsample_(c.node().op->type == "Upsample"),
        mode_(static_cast<Mode>(c.choice("mode", {"nearest", "linear", "cubic"}))),
        coordinates_(is_upsample_ ? Coordinates::kAsymmetric
                                  : static_cast<Coordinates>(c.choice(
                                        "coordinate_transformation_mode",
                                        {"half_pixel", "half_pixel_symmetric", "pytorch_half_pixel",
                                         "align_corners", "asymmetric", "tf_crop_and_resize"}))),
        rounding_(is_upsample_ ? kFloor
                               : c.choice("nearest_mode", {"round_prefer_floor",
                                                           "round_prefer_ceil", "floor", "ceil"})) {
  }

  Tensor run() const {
    const Tensor x = c_[0];
    const std::vector<ResizedAxis> axes = axes_of(x);
    if (const std::optional<nn::InterpolateOptions> options = as_interpolation(x, axes))
      return nn::interpolate(x, *options);
    Tensor y = mode_ == Mode::kNearest ? x : as_floats(x);
    for (int d = 0; d < x.ndim(); ++d) {
      if (!axes[d].is_unchanged()) y = resized(y, d, axes[d]);
    }
    return converted(is_floating(x.dtype()) || mode_ == Mode::kNearest ? y : round(y), x.dtype());
  }

 private:
  static constexpr int kFloor = 2;

  std::vector<ResizedAxis> axes_of(const Tensor& x) const {
    const auto listed = [&](size_t i) {
      return c_.has(i) && c_.outline(i).size() > 0 ? c_.read_reals(i) : Reals();
    };
    const Dims chosen =
        c_.has_attribute("axes") ? Dims(c_.integers("axes")) : axes_from(0, x.ndim());
    const Reals sizes = listed(3);
    Reals scales = listed(is_upsample_ ? 1 : 2);
    const Reals region = coordinates_ == Coordinates::kCrop ? listed(1) : Reals();
    require(std::ssize(sizes.empty() ? scales : sizes) == chosen.size() && !chosen.empty() &&
                (region.empty() || std::ssize(region) == 2 * chosen.size()),
            "scales or sizes must have a number for each axis, and roi two");
    const int policy =
        c_.choice("keep_aspect_ratio_policy", {"stretch", "not_larger", "not_smaller"});
    if (!sizes.empty()) scales.resize(sizes.size());
    for (int i = 0; i < std::ssize(sizes); ++i)
      scales[i] = sizes[i] / static_cast<double>(extent(x, chosen[i]));
    if (!sizes.empty() && policy != 0)
      std::ranges::fill(scales, policy == 1 ? std::ranges::min(scales) : std::ranges::max(scales));
    std::vector<ResizedAxis> axes;
    for (const int64_t size : x.shape()) axes.push_back({size, size});
    for (int i = 0; i < chosen.size(); ++i) {
      ResizedAxis& axis = axes[axis_of(x, chosen[i])];
      if (axis.inputs == 0 && (sizes.empty() || sizes[i] == 0)) continue;
      // A scale is a float32, so 3.3 times 10 is 33 only if the product is rounded to one too.
      const double exact = scales[i] * static_cast<double>(axis.inputs);
      const double outputs = sizes.empty() ? std::floor(static_cast<float>(exact))
                             : policy == 0 ? sizes[i]
                                           : std::floor(exact + 0.5);
      require(scales[i] > 1e-6 && exact <= 1 << 24 && outputs >= 0,
              "a scale or a size is out of range");
      axis = {axis.inputs, static_cast<int64_t>(outputs), scales[i]};
      if (!region.empty()) axis.start = region[i];
      if (!region.empty()) axis.end = region[chosen.size() + i];
    }
    return axes;
  }

  /// The options of `nn::interpolate`, if it does the same. It is one kernel for all axes.
  std::optional<nn::InterpolateOptions> as_interpolation(
      const Tensor& x, const std::vector<ResizedAxis>& axes) const {
    if (x.ndim() < 3 || x.ndim() > 5 || !axes[0].is_unchanged() || !axes[1].is_unchanged() ||
        !is_real_float(x.dtype()) || c_.flag("antialias") || c_.flag("exclude_outside") ||
        x.size() == 0)
      return std::nullopt;
    Dims sizes;
    for (const ResizedAxis& axis : std::span(axes).subspan(2)) {
      const auto outputs = static_cast<double>(axis.outputs);
      if (axis.outputs < 2 ||
          std::abs(axis.scale * static_cast<double>(axis.inputs) - outputs) > 1e-9)
        return std::nullopt;
      // At other ratios, an output may lie on the border between two inputs, where rounding
      // decides.
      if (mode_ == Mode::kNearest &&
          !std::has_single_bit(static_cast<uint64_t>(axis.outputs / axis.inputs)))
        return std::nullopt;
      if (mode_ == Mode::kNearest && axis.outputs % axis.inputs != 0) return std::nullopt;
      sizes.push_back(axis.outputs);
    }
    if (mode_ == Mode::kNearest && coordinates_ == Coordinates::kAsymmetric && rounding_ == kFloor)
      return nn::InterpolateOptions{.size = sizes};
    if (mode_ != Mode::kLinear || coordinates_ > Coordinates::kAlignCorners) return std::nullopt;
    return nn::InterpolateOptions{sizes,
                                  {},
                                  std::array{"linear", "bilinear", "trilinear"}[x.ndim() - 3],
                                  coordinates_ == Coordinates::kAlignCorners};
  }

  /// Where output `i` lies among the inputs.
  double source_of(double i, const ResizedAxis& axis) const {
    const auto inputs = static_cast<double>(axis.inputs);
    const auto outputs = static_cast<double>(axis.outputs);
    const double centred = (i + 0.5) / axis.scale - 0.5;
    const double span = (axis.end - axis.start) * (inputs - 1);
    switch (coordinates_) {
      case Coordinates::kHalfPixel: return centred;
      case Coordinates::kSymmetric: return centred + (inputs - outputs / axis.scale) / 2;
      case Coordinates::kPytorch: return outputs > 1 ? centred : 0;
      case Coordinates::kAlignCorners: return outputs > 1 ? i * (inputs - 1) / (outputs - 1) : 0;
      case Coordinates::kAsymmetric: return i / axis.scale;
      case Coordinates::kCrop: break;
    }
    return axis.start * (inputs - 1) + (outputs > 1 ? i * span / (outputs - 1) : span / 2);
  }

  double nearest_to(double at) const {
    return std::array{std::ceil(at - 0.5), std::floor(at + 0.5), std::floor(at),
                      std::ceil(at)}[rounding_];
  }

  double weight_at(double distance) const {
    if (mode_ == Mode::kLinear) return std::max(1 - distance, 0.0);
    const double a = c_.real("cubic_coeff_a", -0.75);
    if (distance <= 1) return ((a + 2) * distance - (a + 3)) * distance * distance + 1;
    return distance < 2 ? a * (((distance - 5) * distance + 8) * distance - 4) : 0;
  }

  /// A gather for each tap, at positions and with weights that the host tabulates.
  Tensor resized(const Tensor& x, int d, const ResizedAxis& axis) const {
    const double squeeze = c_.flag("antialias") ? std::min(axis.scale, 1.0) : 1;
    const auto radius = static_cast<int64_t>(std::ceil((mode_ == Mode::kCubic ? 2 : 1) / squeeze));
    const int64_t taps = mode_ == Mode::kNearest ? 1 : 2 * radius;
    const auto last = static_cast<double>(axis.inputs - 1);
    Integers places;
    Reals weights;
    Integers is_inside;
    for (int64_t i = 0; i < axis.outputs; ++i) {
      const double at = source_of(static_cast<double>(i), axis);
      require(std::isfinite(at), "roi must be finite");
      is_inside.push_back(at >= 0 && at <= last ? 1 : 0);
      double total = 0;
      for (int64_t t = 0; t < taps; ++t) {
        const double place =
            taps == 1 ? nearest_to(at) : std::floor(at) + static_cast<double>(t + 1 - radius);
        const bool is_excluded = c_.flag("exclude_outside") && (place < 0 || place > last);
        places.push_back(static_cast<int64_t>(std::clamp(place, 0.0, last)));
        total += weights.emplace_back(is_excluded ? 0 : weight_at(std::abs(place - at) * squeeze));
      }
      for (double& weight : std::span(weights).last(taps)) weight /= total == 0 ? 1 : total;
    }
    const Tensor indices = asarray(places, c_.of(int64)).reshape({axis.outputs, taps});
    Tensor y = take(x, taps == 1 ? indices.reshape({axis.outputs}) : indices, d);
    if (taps > 1) {
      const Dims table = joined({axis.outputs, taps}, Dims::filled(x.ndim() - 1 - d, 1));
      y = (y * asarray(weights, same_kind(x)).reshape(table)).sum(d + 1);
    }
    if (coordinates_ != Coordinates::kCrop) return y;
    const Tensor outside =
        converted(full({}, c_.real("extrapolation_value", 0), c_.of(float32)), y.dtype());
    return where(along(asarray(is_inside, c_.of(bool_)), d, x.ndim()), y, outside);
  }

  const Context& c_;
  bool is_upsample_;
  Mode mode_;
  Coordinates coordinates_;
  int rounding_;
};

Results grid_sample(const Context& c) {
  const int mode = c.choice("mode", {"linear", "bilinear", "nearest", "cubic", "bicubic"});
  return converted(nn::grid_sample(c[0], c[1],
                                   {mode < 2    ? "bilinear"
                                    : mode == 2 ? "nearest"
                                                : "bicubic",
                                    c.text("padding_mode", "zeros"), c.flag("align_corners")}),
                   c[0].dtype());
}

Results affine_grid(const Context& c) {
  const Tensor theta = widened(c.ranked(0, 3, 3));
  const Dims shape = c.read_integers(1);
  require(shape.size() == 4 || shape.size() == 5, "size must have four numbers or five");
  const int rank = shape.size() - 2;
  const Dims each = joined(joined({theta.shape()[0]}, Dims::filled(rank, 1)), {rank});
  Tensor grid = theta[{ellipsis, -1}].reshape(each);
  for (int d = 0; d < rank; ++d) {
    const auto size = static_cast<double>(shape[d + 2]);
    const Tensor steps = along(arange(shape[d + 2], same_kind(theta)), d + 1, rank + 2);
    const Tensor places = c.flag("align_corners") ? steps * (2 / std::max(size - 1, 1.0)) - 1
                                                  : (steps * 2 + 1) / size - 1;
    grid = grid + places * theta[{ellipsis, rank - 1 - d}].reshape(each);
  }
  return converted(grid, c[0].dtype());
}

/// The samples of each region along one axis, as arrays of [regions, outputs * samples].
struct Samples {
  std::array<Tensor, 2> places;
  std::array<Tensor, 2> weights;
  /// How many samples each bin of a region has, and the most that any has.
  Tensor counts;
  int64_t most;
};

Samples samples_along(const Context& c, const Tensor& ends, int64_t outputs, int64_t size) {
  const bool is_centred = c.opset() >= 16 && c.choice("coordinate_transformation_mode",
                                                      {"half_pixel", "output_half_pixel"}) == 0;
  const Tensor scaled = expand_dims(ends * c.real("spatial_scale", 1), -1);
  const Tensor start = sliced(scaled, 1, 0, 1);
  const Tensor length = sliced(scaled, 1, 1, 2) - start;
  const Tensor bin = (is_centred ? length : maximum(length, 1)) / outputs;
  int64_t most = bounded("sampling_ratio", c.integer("sampling_ratio", 0), 0);
  const Tensor counts = most > 0 ? full_like(bin, most) : ceil(bin);
  if (most == 0) {
    c.require_values();
    most = counts.size() == 0
               ? 1
               : bounded("a bin", std::max<int64_t>(counts.max().item<int64_t>(), 1), 1);
  }
  const Tensor steps = arange(most, same_kind(ends));
  const Tensor at =
      start - (is_centred ? 0.5 : 0) +
      bin * (along(arange(outputs, same_kind(ends)), 1, 3) + (steps + 0.5) / maximum(counts, 1));
  const Tensor counted = converted((at >= -1) & (at <= size) & (steps < counts), ends.dtype());
  const Tensor inside = clip(nan_to_num(at), 0, size - 1);
  const Tensor low = converted(inside, int64);
  const Tensor fraction = inside - floor(inside);
  return {{low, minimum(low + 1, size - 1)},
          {(1 - fraction) * counted, fraction * counted},
          counts,
          most};
}

Results roi_align(const Context& c) {
  const Tensor x = widened(c.ranked(0, 4, 4));
  const Tensor regions = widened(c.ranked(1, 2, 2));
  require(regions.shape()[1] == 4, "a region must have four numbers");
  const Samples rows =
      samples_along(c, sliced(regions, 1, 1, {}, 2),
                    bounded("output_height", c.integer("output_height", 1), 1), x.shape()[2]);
  const Samples columns =
      samples_along(c, sliced(regions, 1, 0, {}, 2),
                    bounded("output_width", c.integer("output_width", 1), 1), x.shape()[3]);
  const bool is_average = c.choice("mode", {"avg", "max"}) == 0;
  // The axes are regions, rows, their samples, columns, their samples, and channels.
  const auto down = [](const Tensor& each) { return expand_dims(each, {3, 4}); };
  const auto across = [](const Tensor& each) { return expand_dims(each, {1, 2}); };
  std::optional<Tensor> values;
  for (int corner = 0; corner < 4; ++corner) {
    const Tensor pixels = moveaxis(
        x, 1,
        -1)[{along(c[2], 0, 5), down(rows.places[corner / 2]), across(columns.places[corner % 2])}];
    const Tensor term =
        pixels *
        expand_dims(down(rows.weights[corner / 2]) * across(columns.weights[corner % 2]), -1);
    values = !values ? term : is_average ? *values + term : maximum(*values, term);
  }
  const auto is_taken = [&](const Samples& axis) {
    return iota(c, axis.most) < maximum(axis.counts, 1);
  };
  const Tensor y =
      is_average ? values->sum({2, 4}) / expand_dims(maximum(rows.counts * columns.counts, 1), -1)
                 : where(expand_dims(down(is_taken(rows)) & across(is_taken(columns)), -1), *values,
                         -INFINITY)
                       .max({2, 4});
  return converted(moveaxis(y, -1, 1), c[0].dtype());
}

/// Whether each position of an axis is in each bin of each region, as [regions, bins, positions].
Tensor bins_along(const Context& c, const Tensor& ends, int64_t bins, int64_t size) {
  const Tensor rounded = expand_dims(floor(ends * c.real("spatial_scale", 1) + 0.5), -1);
  const Tensor start = sliced(rounded, 1, 0, 1);
  const Tensor width = maximum(sliced(rounded, 1, 1, 2) - start + 1, 1) / bins;
  const Tensor steps = along(arange(bins, same_kind(ends)), 1, 3);
  const Tensor places = arange(size, same_kind(ends)) - start;
  return (places >= floor(steps * width)) & (places < ceil((steps + 1) * width));
}

Results roi_max_pool(const Context& c) {
  const Tensor x = c.ranked(0, 4, 4);
  const Tensor regions = widened(c.ranked(1, 2, 2));
  const Integers bins = c.integers("pooled_shape");
  require(regions.shape()[1] == 5 && bins.size() == 2,
          "a region must have five numbers, and pooled_shape two");
  const Tensor rows = bins_along(c, sliced(regions, 1, 2, {}, 2),
                                 bounded("pooled_shape", bins[0], 1), x.shape()[2]);
  const Tensor columns = bins_along(c, sliced(regions, 1, 1, {}, 2),
                                    bounded("pooled_shape", bins[1], 1), x.shape()[3]);
  const Tensor images = take(x, converted(regions[{Slice{}, 0}], int64), 0);
  const Tensor strips = where(expand_dims(rows, {1, 4}), expand_dims(images, 2), -INFINITY).max(3);
  const Tensor y = where(expand_dims(columns, {1, 2}), expand_dims(strips, 3), -INFINITY).max(4);
  return where(expand_dims(any(rows, {-1}), {1, 3}) & expand_dims(any(columns, {-1}), {1, 2}), y,
               0);
}

/// Each tap is sampled at its own offset, and the samples are then a matrix product's columns.
Results deformable_convolution(const Context& c) {
  const Tensor x = widened(c.ranked(0, 4, 4));
  const Tensor filters = widened(c.ranked(1, 4, 4));
  const Dims& shape = x.shape();
  const Windows windows(c, shape.slice(2, 4), filters.shape().slice(2, 4));
  const int64_t groups = bounded("group", c.integer("group", 1), 1);
  const int64_t offset_groups = bounded("offset_group", c.integer("offset_group", 1), 1);
  const Dims samples = joined(joined({shape[0] * offset_groups}, windows.taps), windows.outputs);
  check_shape("the samples", samples, float32);
  const int64_t taps = element_count(windows.taps);
  const int64_t area = element_count(windows.outputs);
  const Tensor offsets = widened(c[2]).reshape({samples[0], taps, 2, area});
  Tensors coordinates;
  for (const int d : {1, 0}) {
    const Tensor at =
        offsets[{Slice{}, Slice{}, d}].reshape(samples) - windows.before[d] +
        along(arange(windows.taps[d], same_kind(x)), 1 + d, 5) * windows.dilations[d] +
        along(arange(windows.outputs[d], same_kind(x)), 3 + d, 5) * windows.strides[d];
    coordinates.push_back((at * 2 + 1) / shape[2 + d] - 1);
  }
  Tensor columns =
      nn::grid_sample(x.reshape({samples[0], shape[1] / offset_groups, shape[2], shape[3]}),
                      stack(coordinates, -1).reshape({samples[0], taps, area, 2}));
  if (c.has(4)) columns = columns * c[4].reshape({samples[0], 1, taps, area});
  const int64_t count = filters.shape()[0];
  const int64_t depth = extents(filters, 1, 4);
  const Tensor y = matmul(filters.reshape({groups, count / groups, depth}),
                          columns.reshape({shape[0], groups, depth, area}))
                       .reshape(joined({shape[0], count}, windows.outputs));
  return converted(c.has(3) ? y + along(c[3], 1, 4) : y, c[0].dtype());
}

Results resize(const Context& c) { return Resizer(c).run(); }

constexpr Operator kRows[] = {
    {"AffineGrid", affine_grid}, {"DeformConv", deformable_convolution},
    {"GridSample", grid_sample}, {"MaxRoiPool", roi_max_pool},
    {"Resize", resize},          {"RoiAlign", roi_align},
    {"Upsample", resize},
};

}  // namespace

Rows sampling_operators() { return kRows; }

}  // namespace numweft::onnx
