// The plain uniform and normal draws. Each takes the next run of counters. Each counter gives four
// float32 values or two float64 ones, which go to the four quarters or the two halves of the
// result, so every write is contiguous.

#include <algorithm>
#include <atomic>
#include <cmath>
#include <numbers>
#include <random>

#include "base/errors.h"
#include "base/memo_table.h"
#include "core/apply.h"
#include "core/backend.h"
#include "core/recording.h"
#include "ir/formula.h"
#include "numweft/creation.h"
#include "numweft/manipulation.h"
#include "numweft/random.h"
#include "primitives/map.h"
#include "random/draws.h"

namespace numweft::random {
namespace {

enum class Distribution : uint8_t { kUniform, kNormal };

int values_per_counter(DType dtype) { return dtype == float64 ? 2 : 4; }

/// Multiples of 2^-bits in [0, 1).
Values uniforms(const Words& words, DType dtype, int bits) {
  Values values;
  for (int i = 0; i < values_per_counter(dtype); ++i) {
    const Value whole = dtype == float64 ? ir::bitcast((ir::cast(words[2 * i], uint64) << 32 |
                                                        ir::cast(words[2 * i + 1], uint64)) >>
                                                           (64 - bits),
                                                       int64)
                                         : ir::bitcast(words[i] >> (32 - bits), int32);
    values.push_back(ir::cast(whole, compute_dtype(dtype)) * std::ldexp(1.0, -bits));
  }
  return values;
}

/// Box and Muller's transform.
Values normals(const Words& words, DType dtype) {
  const Values u = uniforms(words, dtype, dtype == float64 ? 53 : 24);
  Values values;
  for (size_t i = 0; i < u.size(); i += 2) {
    // All 32 bits of a word go into the radius, so that the tails reach 6.7 standard deviations.
    const Value open =
        dtype == float64 ? 1 - u[i] : ir::fma(ir::cast(words[i], float32), 0x1p-32, 0x1p-33);
    const Value radius = ir::sqrt(-2 * ir::log(open));
    const Value angle = (u[i + 1] - 0.5) * (2 * std::numbers::pi);
    values.insert(values.end(), {radius * ir::cos(angle), radius * ir::sin(angle)});
  }
  return values;
}

/// The formula of a draw. Its inputs are the counter's index in the draw, the first counter, the
/// seed, a location and a scale.
const ir::Formula& draw_formula(Distribution distribution, DType dtype) {
  static MemoTable<ir::Formula> formulas;
  const auto body = [&](const Values& x) {
    const auto halves = [](Value wide) {
      return std::array{ir::cast(wide, uint32), ir::cast(wide >> 32, uint32)};
    };
    const auto [low, high] = halves(ir::bitcast(x[0], uint64) + x[1]);
    const Words words = philox({low, high, ir::like(low, 0), ir::like(low, 0)}, halves(x[2]));
    // A narrow float gets no more bits than it holds, or it could round up to 1.
    const int bits = dtype == float64   ? 53
                     : dtype == float32 ? 24
                                        : narrow_format(dtype).fraction_bits + 1;
    const bool is_normal = distribution == Distribution::kNormal;
    Values values = is_normal ? normals(words, dtype) : uniforms(words, dtype, bits);
    for (Value& value : values)
      value = ir::cast(is_normal ? ir::fma(value, x[4], x[3]) : value, dtype);
    return values;
  };
  return formulas.get(MemoKey(distribution, dtype), [&] {
    const DType real = compute_dtype(dtype);
    return ir::make_formula("random", {int64, uint64, uint64, real, real}, body);
  });
}

struct PlainDraw {
  const ir::Formula* formula;
  Backend* backend;
  int64_t counters;
  /// The formula's inputs after the first. If the call has an input, that is the first counter, or
  /// inside vmap one for each item.
  std::array<ElementBits, 4> scalars;
};

void draw_shape_rule(const Call& call, ResultSpecs& results) {
  const auto& draw = call.attributes.as<PlainDraw>();
  Dims shape = call.inputs.empty() ? Dims() : call.inputs[0].shape();
  shape.push_back(draw.counters * draw.formula->output_count());
  results.push_back({shape, draw.formula->output_type(0), draw.backend});
}

void evaluate_draw(const Call& call, std::span<const Tensor> results) {
  const auto& draw = call.attributes.as<PlainDraw>();
  Dims shape = results[0].shape();
  shape.back() = draw.counters;
  MapTask task{draw.formula, shape, {Access::position_in(shape, int64)}};
  std::fill(task.operands[0].strides.begin(), task.operands[0].strides.end() - 1, 0);
  for (const ElementBits& scalar : draw.scalars) {
    task.operands.push_back(Access::of(scalar, draw.formula->inputs[task.operands.size()], shape));
  }
  if (!call.inputs.empty()) task.operands[1] = Access::of(expand_dims(call.inputs[0], -1), shape);
  for (int part = 0; part < draw.formula->output_count(); ++part) {
    task.operands.push_back(Access::of(results[0], results[0].shape()));
    task.operands.back().offset += part * draw.counters;
  }
  run_map(*draw.backend, task);
}

constexpr Operation kDraw{.name = "random",
                          .shape_rule = draw_shape_rule,
                          .evaluate = evaluate_draw,
                          .batching_rule = [](const Call& call, const Flags& /*batched*/,
                                              int64_t /*size*/) { return apply_many(call); }};

Tensor draw(const Generator::State& state, std::string_view name, Distribution distribution,
            const Dims& size, const DrawOptions& options, double loc = 0, double scale = 1) {
  const DType dtype = drawn_dtype(name, options.dtype.value_or(default_dtype()));
  check_shape(name, size, dtype);
  const int64_t count = element_count(size);
  const int64_t counters = ceil_div(count, values_per_counter(dtype));
  const DType real = compute_dtype(dtype);
  // Without a transform the first counter is just a number, which saves a kernel.
  const bool is_transformed = Tracer::active() != nullptr || autograd::is_inside_vmap();
  const autograd::DrawStart start =
      is_transformed ? state.start_draw(counters) : autograd::DrawStart{{}, state.seed};
  const Tensors inputs = is_transformed ? Tensors{start.counter} : Tensors();
  const PlainDraw attributes{
      &draw_formula(distribution, dtype),
      &backend_of(state.device),
      counters,
      {ElementBits::of(is_transformed ? 0 : state.next_counter->fetch_add(counters)),
       ElementBits::of(start.seed), encode(name, loc, real), encode(name, scale, real)}};
  return apply({kDraw, inputs, Attributes(attributes), name})[Slice{.stop = count}].reshape(size);
}

/// The finaliser of SplitMix64, which is a bijection.
uint64_t mixed(uint64_t x) {
  x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9;
  x = (x ^ x >> 27) * 0x94D049BB133111EB;
  return x ^ x >> 31;
}

}  // namespace

Generator::Generator(uint64_t seed, Device device)
    : state_(std::make_shared<State>(seed, backend_of(device).device())), device_(device) {}

Generator::Generator(const Position& position, Device device) : Generator(position.seed, device) {
  *state_->next_counter = position.draws;
  state_->children = position.children;
}

Generator::Position Generator::position() const {
  if (Tracer* const tracer = Tracer::active(); tracer != nullptr && state_->birth < tracer->level())
    tracer->give_up("reads the state of a generator");
  return {state_->seed, *state_->next_counter, state_->children};
}

std::vector<Generator> Generator::spawn(int64_t count) {
  constexpr int64_t kMostChildren = 1 << 20;
  if (count < 0 || count > kMostChildren)
    fail<ValueError>("spawn: makes from 0 to {} generators, not {}", kMostChildren, count);
  const uint64_t first = state_->children.fetch_add(count) + 1;
  if (Tracer* const tracer = Tracer::active()) {
    const bool is_own = state_->birth >= tracer->level();
    tracer->undo_at_end([state = std::weak_ptr(state_), first, is_own] {
      const std::shared_ptr<State> kept = state.lock();
      if (kept) kept->children = first - 1;
      return kept || !is_own ? "spawns generators, which differ at each call" : nullptr;
    });
  }
  std::vector<Generator> children;
  for (int64_t i = 0; i < count; ++i)
    children.emplace_back(mixed(mixed(state_->seed) + (first + i) * 0x9E3779B97F4A7C15), device_);
  for (const Generator& child : children) child.state_->birth = state_->birth;
  return children;
}

Tensor Generator::random(const Dims& size, const DrawOptions& options) {
  return draw(*state_, "random", Distribution::kUniform, size, options);
}

Tensor Generator::standard_normal(const Dims& size, const DrawOptions& options) {
  return draw(*state_, "standard_normal", Distribution::kNormal, size, options);
}

Tensor Generator::normal(const Operand& loc, const Operand& scale, const Size& size,
                         const DrawOptions& options) {
  const bool has_arrays = loc.tensor() != nullptr || scale.tensor() != nullptr;
  const Draw given("normal", device_,
                   {{loc}, {scale, Range::kNotNegative, "scale must be finite, and 0 or more"}},
                   size, options, has_arrays);
  if (!has_arrays)
    return draw(*state_, "normal", Distribution::kNormal, given.shape, options, loc.scalar().real(),
                scale.scalar().real());
  return given.finished(
      fma(standard_normal(given.shape, {given.work}), given.parameters[1], given.parameters[0]));
}

uint64_t system_seed() {
  std::random_device entropy;
  return uint64_t{entropy()} << 32 | entropy();
}

Generator default_rng(std::optional<uint64_t> seed, std::optional<Device> device) {
  const Generator generator(seed ? *seed : system_seed(), device ? *device : default_device());
  if (!seed) Generator::State::of(generator).birth = 0;
  return generator;
}

}  // namespace numweft::random
