#include <array>

#include <random>
#include "autograd/batched_draws.h"
#include "base/errors.h"
#include "core/recording.h"
#include "numweft/elementwise.h"
#include "numweft/indexing.h"
#include "numweft/manipulation.h"
#include "numweft/runtime.h"
#include "numweft/sorting.h"
#include "numweft/statistics.h"
#include "ops/rule_helpers.h"
#include "random/draws.h"
#include "stats/sobol_numbers.h"

namespace numweft::stats::qmc {
namespace {

constexpr int64_t kMostDimensions = 1111;
constexpr int64_t kMostPoints = int64_t{1} << 30;
constexpr int kBits = 32;

using Directions = std::array<uint32_t, kBits>;

/// Reads one dimension's entry of the table, and extends it to all of Sobol's direction numbers.
Directions read_directions(const uint16_t*& next) {
  const uint32_t polynomial = *next++;
  const int degree = static_cast<int>(std::bit_width(polynomial)) - 1;
  Directions v{};
  for (int i = 0; i < kBits; ++i) {
    if (i < degree || degree == 0) {
      v[i] = (degree == 0 ? 1U : uint32_t{*next++}) << (kBits - 1 - i);
      continue;
    }
    v[i] = v[i - degree] >> degree;
    for (int k = 1; k <= degree; ++k) v[i] ^= (polynomial >> (degree - k) & 1) != 0 ? v[i - k] : 0;
  }
  return v;
}

/// Matoušek's linear matrix scrambling: each bit flips a random subset of the bits below it.
Directions scrambled(const Directions& v, std::mt19937_64& bits) {
  Directions result{};
  for (uint32_t bit = 1; bit != 0; bit <<= 1) {
    const uint32_t effect = bit | (static_cast<uint32_t>(bits()) & (bit - 1));
    for (int i = 0; i < kBits; ++i) result[i] ^= (v[i] & bit) != 0 ? effect : 0;
  }
  return result;
}

std::vector<int32_t> first_primes(int64_t count) {
  std::vector<int32_t> primes;
  for (int32_t n = 2; std::ssize(primes) < count; ++n) {
    if (std::ranges::none_of(primes, [&](int32_t prime) { return n % prime == 0; }))
      primes.push_back(n);
  }
  return primes;
}

}  // namespace

Engine::Engine(const char* name, int64_t d, int64_t most_dimensions, const EngineOptions& options)
    : name_(name),
      d_(d),
      scrambles_(options.scramble),
      seed_(options.seed ? *options.seed : random::system_seed()),
      floats_{options.dtype.value_or(default_dtype()),
              options.device ? *options.device : default_device()} {
  if (d < 0 || d > most_dimensions)
    fail<ValueError>("{}: d is {}, but must be from 0 to {}", name, d, most_dimensions);
  if (floats_.dtype != float32 && floats_.dtype != float64)
    fail<TypeError>("{}: gives float32 or float64, not {}", name, options.dtype.value_or(float32));
}

Tensor Engine::random(int64_t n) {
  if (autograd::items_draw_separately()) {
    fail<ValueError>(
        "{}: inside vmap, every item would get the same points; take them outside, and pass them "
        "in",
        name_);
  }
  const int64_t first = position();
  fast_forward(n);
  position() = first;
  const Tensor x = points(first, n);
  position() += n;
  return minimum(x, 1 - finfo(x.dtype()).eps / 2);
}

void Engine::fast_forward(int64_t n) {
  if (n < 0 || n > kMostPoints - position())
    fail<ValueError>("{}: n is {}, but {} points are left", name_, n, kMostPoints - position());
  position() += n;
}

int64_t& Engine::position() const {
  Tracer* const tracer = Tracer::active();
  if (tracer == nullptr) return position_;
  tracer->give_up("draws quasi-random points");
  if (std::exchange(trace_level_, tracer->level()) != tracer->level()) traced_position_ = position_;
  return traced_position_;
}

Sobol::Sobol(int64_t d, const EngineOptions& options)
    : Engine("Sobol", d, kMostDimensions, options) {
  std::mt19937_64 bits(seed());
  std::vector<uint32_t> table(4 * 256 * d);
  const uint16_t* next = std::data(kSobolNumbers);
  for (int64_t axis = 0; axis < d; ++axis) {
    const Directions v =
        scrambles() ? scrambled(read_directions(next), bits) : read_directions(next);
    const uint32_t shift = scrambles() ? static_cast<uint32_t>(bits()) : 0;
    for (int row = 0; row < 4 * 256; ++row) {
      uint32_t& sum = table[row * d + axis] = row < 256 ? shift : 0;
      for (int bit = 0; bit < 8; ++bit) sum ^= (row >> bit & 1) != 0 ? v[row / 256 * 8 + bit] : 0;
    }
  }
  table_ = asarray(table, {.device = floats().device}).reshape({4, 256, d});
}

Tensor Sobol::points(int64_t first, int64_t n) const {
  const Tensor number = arange(first, first + n, 1, {int32, floats().device});
  const Tensor gray = number ^ (number >> 1);
  Tensor bits = take(table_[0], gray & 255, 0);
  for (int byte = 1; (first + n) >> 8 * byte != 0; ++byte)
    bits = bits ^ take(table_[byte], (gray >> 8 * byte) & 255, 0);
  // Bits that float32 cannot hold are truncated, since rounding up could move a point into the next
  // interval.
  const int dropped = floats().dtype == float32 ? 8 : 0;
  return astype(bits >> dropped, floats().dtype.value_or(float32)) *
         std::ldexp(1.0, dropped - kBits);
}

Halton::Halton(int64_t d, const EngineOptions& options)
    : Engine("Halton", d, kMostDimensions, options) {}

// A digit is scrambled by a random multiple and a random shift of its own.
Tensor Halton::points(int64_t first, int64_t n) const {
  const CreationOptions integers{int32, floats().device};
  const std::vector<int32_t> primes = first_primes(d());
  const Tensor bases = asarray(primes, integers);
  const DType dtype = floats().dtype.value_or(float32);
  const int places = scrambles()
                         ? (dtype == float32 ? 24 : 53)
                         : static_cast<int>(std::bit_width(static_cast<uint64_t>(first + n)));
  std::mt19937_64 bits(seed());
  std::vector<int32_t> factors;
  std::vector<int32_t> shifts;
  std::vector<double> worths;
  for (int place = 0; place < places; ++place) {
    for (const int32_t prime : primes) {
      factors.push_back(scrambles() ? static_cast<int32_t>(bits() % (prime - 1)) + 1 : 1);
      shifts.push_back(scrambles() ? static_cast<int32_t>(bits() % prime) : 0);
      worths.push_back(std::pow(prime, -1 - place));
    }
  }
  const Tensor factor = asarray(factors, integers).reshape({places, d()});
  const Tensor shift = asarray(shifts, integers).reshape({places, d()});
  const Tensor worth = asarray(worths, floats()).reshape({places, d()});
  Tensor rest = expand_dims(arange(first, first + n, 1, integers), 1);
  Tensor x = zeros({n, d()}, floats());
  for (int place = 0; place < places; ++place) {
    x = fma(converted((rest % bases * factor[place] + shift[place]) % bases, dtype), worth[place],
            x);
    // Once every index has run out of digits, the remaining terms are the same for all points.
    rest = (first + n) >> std::min(place + 1, 62) == 0 ? zeros({}, integers)
                                                       : floor_divide(rest, bases);
  }
  return x;
}

LatinHypercube::LatinHypercube(int64_t d, const EngineOptions& options)
    : Engine("LatinHypercube", d, kMostPoints, options) {}

Tensor LatinHypercube::points(int64_t first, int64_t n) const {
  random::Generator generator =
      random::default_rng(seed() + 0x9E3779B97F4A7C15 * first, floats().device);
  const Tensor slices = astype(argsort(generator.integers(0, INT64_MAX, {n, d()}), {0}),
                               floats().dtype.value_or(float32));
  // Points keep a margin from the edges of their strata, so that rounding in the division cannot
  // move them across.
  const double margin = std::min(0.5, 2 * static_cast<double>(n) * finfo(slices.dtype()).eps);
  return (slices + (scrambles() ? generator.uniform(margin, 1 - margin, {n, d()}, {slices.dtype()})
                                : full({}, 0.5, floats()))) /
         n;
}

}  // namespace numweft::stats::qmc
