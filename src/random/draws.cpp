#include "random/draws.h"

#include "base/memo_table.h"
#include "core/backend.h"
#include "core/body_tracer.h"
#include "numweft/runtime.h"
#include "ops/checks.h"
#include "ops/elementwise/map_operation.h"
#include "ops/rule_helpers.h"

namespace numweft::random {
namespace {

template <class T>
auto is_within(const T& x, Range range) {
  if (range == Range::kProbability) return (x >= 0) & (x <= 1);
  return (range == Range::kPositive ? x > 0 : x >= 0) & (x < INFINITY);
}

}  // namespace

Words Stream::block(Value attempt, uint32_t purpose) const {
  // The plain uniform and normal draws have 0 as their last word.
  return philox({ir::cast(counter, uint32), ir::cast(counter >> 32, uint32), attempt,
                 ir::like(attempt, purpose + 1)},
                {ir::cast(seed, uint32), ir::cast(seed >> 32, uint32)});
}

Value open_uniform(const Words& words, int pair, DType dtype) {
  const Value fraction = ir::fma(ir::cast(words[2 * pair + 1], dtype) + 0.5, 0x1p-32,
                                 ir::cast(words[2 * pair], dtype));
  return ir::minimum(fraction * 0x1p-32, 1 - finfo(dtype).eps / 2);
}

Value one_normal(const Words& words, DType dtype) {
  return ir::sqrt(-2 * ir::log(open_uniform(words, 0, dtype))) *
         ir::sin((open_uniform(words, 1, dtype) - 0.5) * std::numbers::pi);
}

Tensor Generator::State::take_counters(int64_t count) const {
  const auto take = [next = next_counter, count, on = device] {
    return full({}, next->fetch_add(count), {uint64, on});
  };
  Tracer* const tracer = Tracer::active();
  if (tracer == nullptr) return take();
  if (BodyTracer* const body = BodyTracer::active(); body != nullptr && birth < body->level()) {
    const auto same = std::make_shared<State>(seed, device, next_counter, 0, birth);
    // The body has counted the items of any batch, so the reservation is for one.
    const auto reserve = [same](int64_t total) {
      const auto take_all = [&](int64_t all) {
        return autograd::DrawStart{same->take_counters(all), same->seed};
      };
      return autograd::start_of_draw(UINT64_MAX, total, take_all).counter;
    };
    return body->take_counters(next_counter.get(), count, backend_of(device), reserve);
  }
  if (birth < tracer->level()) return tracer->feed({{}, uint64, &backend_of(device)}, take);
  // The traced function seeded this generator itself, so its draws are the same in every call. That
  // fails if the generator outlives the call.
  tracer->undo_at_end([next = std::weak_ptr(next_counter), before = next_counter->load()] {
    const std::shared_ptr<std::atomic<uint64_t>> kept = next.lock();
    if (kept) *kept = before;
    return kept ? "keeps a generator that it has seeded" : nullptr;
  });
  return take();
}

autograd::DrawStart Generator::State::start_draw(int64_t count) const {
  return autograd::start_of_draw(
      birth, count, [&](int64_t all) { return autograd::DrawStart{take_counters(all), seed}; });
}

Tensor Generator::State::sample(std::string_view name, Sampler sampler, const Dims& shape,
                                const Tensors& parameters) const {
  static MemoTable<ir::Formula> formulas;
  const int64_t count = element_count(shape);

  const autograd::DrawStart start = start_draw(count);
  Tensors inputs{arange(count, {int64, device}).reshape(shape), start.counter};
  inputs.insert(inputs.end(), parameters.begin(), parameters.end());
  MemoKey key(reinterpret_cast<uintptr_t>(sampler), name.data());
  std::vector<DType> types;
  for (const Tensor& x : inputs) key.add(types.emplace_back(x.dtype()));
  types.push_back(uint64);
  const ir::Formula& formula = formulas.get(key, [&] {
    return ir::make_formula(name, types, [&](const Values& x) {
      return Values{
          sampler({ir::bitcast(x[0], uint64) + x[1], x.back()}, {x.begin() + 2, x.end() - 1})};
    });
  });
  MapAttributes map{&formula, shape,
                    MapArguments::filled(static_cast<int>(inputs.size()), MapArgument::tensor())};
  map.arguments.push_back(MapArgument::value(ElementBits::of(start.seed)));
  return apply_map(name, map, inputs);
}

Draw::Draw(std::string_view name, Device device, std::initializer_list<Parameter> given,
           const Size& size, const DrawOptions& options, bool needs_arrays) {
  std::optional<DType> common;
  for (const Parameter& parameter : given) {
    const Tensor* const x = parameter.value.tensor();
    if (x == nullptr ? parameter.value.scalar().kind() == Scalar::Kind::kComplex
                     : is_complex(x->dtype()))
      fail<TypeError>("{}: takes real parameters", name);
    if (x == nullptr) continue;
    require_device(name, *x, device);
    if (const Dims before = shape; !broadcast_into(shape, x->shape()))
      fail<ValueError>("{}: parameters of shapes {} and {} could not be broadcast together", name,
                       before, x->shape());
    if (is_floating(x->dtype())) common = promote(name, common.value_or(x->dtype()), x->dtype());
  }
  dtype = drawn_dtype(name, options.dtype.value_or(common.value_or(default_dtype())));
  work = compute_dtype(dtype);
  shape = drawn_shape(name, shape, size);
  for (const auto& [value, range, rule] : given) {
    if (range != Range::kAny && value.tensor() == nullptr) {
      const double number = value.scalar().real();
      if (!is_within(number, range)) fail<ValueError>("{}: {}, not {}", name, rule, number);
      if (work == float32 && !is_within(static_cast<double>(static_cast<float>(number)), range))
        fail<ValueError>("{}: {} in float32, which cannot hold {}", name, rule, number);
    }
    if (!needs_arrays) continue;
    const Tensor x = value.tensor() != nullptr ? converted(*value.tensor(), work)
                                               : full({}, value.scalar().real(), {work, device});
    parameters.push_back(range == Range::kAny || value.tensor() == nullptr
                             ? x
                             : checked_copy(name, x, is_within(x, range), rule));
  }
}

Tensor Draw::finished(const Tensor& x) const { return converted(x, dtype); }

DType drawn_dtype(std::string_view name, DType dtype) {
  if (!is_real_float(dtype) || is_float8(dtype))
    fail<TypeError>("{}: gives float16, bfloat16, float32 or float64, not {}", name, dtype);
  return dtype;
}

Dims drawn_shape(std::string_view name, const Dims& together, const Size& size) {
  const Dims shape = size.shape.value_or(together);
  check_shape(name, shape, int64);
  if (!broadcasts_to(together, shape))
    fail<ValueError>("{}: parameters of shape {} do not fit the size {}", name, together, shape);
  return shape;
}

void require_device(std::string_view name, const Tensor& x, Device device) {
  if (x.device() != device)
    fail<ValueError>("{}: an array is on {}, but the generator is on {}", name, x.device(), device);
}

DType widest_float(Device device) { return holds_dtype(device, float64) ? float64 : float32; }

}  // namespace numweft::random
