// An FFT kernel that is unrolled for one tile size. Threads hold the numbers in registers and do
// butterflies of large radices. Shared memory only reorders them between passes.

#include <algorithm>
#include <bit>

#include "backends/gpu/fft/fft_skeleton.h"
#include "backends/gpu/fft/prime_butterfly.h"

namespace numweft::gpu {
namespace {

using Element = FftSkeleton::Element;

constexpr int kLargestRadix = 32;

/// z times exp(-2 pi i k / n).
Number rotated(Number z, int k, int n) {
  for (k *= 4; k >= n; k -= n) z = turned(z);
  if (k == 0) return z;
  if (2 * k == n) return scaled(z + turned(z), std::numbers::sqrt2 / 2);
  const double angle = std::numbers::pi / 2 * k / n;
  return product(z, {ir::like(z.re, std::cos(angle)), ir::like(z.re, -std::sin(angle))});
}

Numbers transformed(const Numbers& a);

/// One Cooley-Tukey step, which combines `kRadix` shorter transforms. Returns false if the radix
/// does not divide the length.
template <int kRadix>
bool transform_in_parts(Numbers& a) {
  const int n = static_cast<int>(a.size());
  if (n % kRadix != 0) return false;
  std::array<Numbers, kRadix> parts;
  for (int i = 0; i < n; ++i) parts[i % kRadix].push_back(a[i]);
  for (Numbers& part : parts) part = transformed(part);
  for (int k = 0; k < n / kRadix; ++k) {
    std::array<Number, kRadix> terms;
    for (int r = 0; r < kRadix; ++r) terms[r] = rotated(parts[r][k], k * r, n);
    stockham::butterfly<double>(terms);
    for (int r = 0; r < kRadix; ++r) a[k + r * (n / kRadix)] = terms[r];
  }
  return true;
}

Numbers transformed(const Numbers& a) {
  Numbers result = a;
  [&]<size_t... kIndices>(std::index_sequence<kIndices...>) {
    return (transform_in_parts<kFftRadices[kIndices]>(result) || ...);
  }(std::make_index_sequence<kFftRadices.size()>());
  return result;
}

int powers_of_two_below(int n) { return static_cast<int>(std::bit_width(n - 1U)); }

/// Multiplies number r by `power(r)`, and by `common` if there is one. Only the powers of two are
/// asked for, and the others are their products.
void multiply_by_powers(std::span<Number> a, FunctionRef<Number(int)> power,
                        std::optional<Number> common = {}) {
  std::vector<std::optional<Number>> factors{common};
  for (size_t top = 1; top < a.size(); top *= 2) {
    const Number step = power(static_cast<int>(top));
    for (size_t r = 0; r < top; ++r)
      factors.emplace_back(factors[r] ? product(*factors[r], step) : step);
  }
  for (size_t r = 0; r < a.size(); ++r) {
    if (factors[r]) a[r] = product(a[r], *factors[r]);
  }
}

/// How many numbers a thread holds in a pass.
int held_in_pass(const FftTile& tile, int radix) {
  return radix * static_cast<int>(ceil_div(tile.slots * tile.length / radix, ir::kGroupSize));
}

struct Radices {
  /// The largest first.
  std::vector<int> list;
  int cost = 0;
};

/// Factors `rest` into radices of at most `largest`, which give each thread the least work. Ties go
/// to the most nearly equal radices.
std::optional<Radices> best_radices(const FftTile& tile, int rest, int largest) {
  if (rest == 1) return Radices{};
  // A bound on the numbers that a thread holds. Prime radices always meet it, so a solution exists.
  const int most_held = std::max(held_in_pass(tile, 1) + kFftRadices.back(), 16);
  std::optional<Radices> best;
  for (int radix = std::min(largest, rest); radix > 1; --radix) {
    if (rest % radix != 0 || held_in_pass(tile, radix) > most_held) continue;
    // A single pass would have each thread read a whole line, so its loads would not be coalesced.
    if (radix == tile.length && radix > kFftRadices.back()) continue;
    std::optional<Radices> found = best_radices(tile, rest / radix, radix);
    if (!found) continue;
    found->list.insert(found->list.begin(), radix);
    found->cost += 100 * held_in_pass(tile, radix) + radix;
    if (!best || found->cost < best->cost) best = found;
  }
  return best;
}

/// The radices of a tile's passes, in order. Large primes come first.
std::vector<int> radices_of(const FftTile& tile) {
  std::vector<int> radices = prime_factors(FftPasses(tile.length).rest);
  int rest = tile.length;
  for (const int prime : radices) rest /= prime;
  const std::vector<int> small = best_radices(tile, rest, kLargestRadix).value().list;
  radices.insert(radices.end(), small.begin(), small.end());
  // A large prime's pass leaves its results scattered, so a pass of radix 1 puts them in order.
  if (small.empty()) radices.push_back(1);
  return radices;
}

class UnrolledKernel {
 public:
  UnrolledKernel(const FftForm& form, int shared_bytes)
      : form_(form), tile_(*form.tile), skeleton_(builder_, form), radices_(radices_of(tile_)) {
    const auto elements = [&] {
      padding_period_ = period_for(radices_.back());
      const int of_inverse = form.has_filter ? pitch() : 0;
      padding_period_ = period_for(radices_[0]);
      return tile_.slots * std::max(pitch(), of_inverse);
    };
    const auto fits = [&](DType type) { return elements() * itemsize(type) <= shared_bytes; };
    const DType type = fits(form.type) ? form.type : real_dtype(form.type);
    may_pad_ = fits(type);
    shared_ = builder_.shared(type, elements());
  }

  ir::Kernel build() {
    run_passes();
    if (form_.has_filter) filter_and_invert();
    form_.untangles() ? untangle() : store();
    const size_t words = most_held_ * itemsize(form_.type) / 4;
    ir::Kernel kernel = builder_.finish("fft", /*resident_groups=*/words <= 40 ? 3 : 2);
    kernel.is_hand_unrolled = true;
    return kernel;
  }

 private:
  /// One of a thread's work items, such as a butterfly: number `j` of its slot. A thread past the
  /// end repeats the last item, with `is_inside` false.
  struct WorkItem {
    Value slot;
    Value j;
    std::optional<Value> is_inside;
  };

  /// Distributes `count` items per slot among the threads. With `across`, neighbouring threads take
  /// neighbouring slots.
  std::vector<WorkItem> deal(int slots, int count, bool across) {
    const int divisor = across ? slots : count;
    std::vector<WorkItem> shares;
    for (int first = 0; first < slots * count; first += ir::kGroupSize) {
      const int takers = std::min(ir::kGroupSize, slots * count - first);
      const Value thread = builder_.thread();
      const bool is_full = takers == ir::kGroupSize;
      const Value i = (is_full ? thread : ir::minimum(thread, takers - 1)) + first % divisor;
      const bool wraps = first % divisor + takers > divisor;
      const Value inner = wraps ? remainder(i, divisor) : i;
      const Value outer = (wraps ? quotient(i, divisor) : ir::like(i, 0)) + first / divisor;
      shares.push_back({across ? inner : outer, across ? outer : inner,
                        is_full ? std::nullopt : std::optional(thread < takers)});
    }
    return shares;
  }

  /// Calls `visit` with each index below `count`, which the shares divide equally, under the
  /// condition that its share is in range. With `results`, its slot must be in range too.
  void for_each(const std::vector<WorkItem>& shares, size_t count, bool results,
                FunctionRef<void(size_t)> visit) {
    const size_t each = count / shares.size();
    for (size_t i = 0; i < shares.size(); ++i) {
      const auto visit_share = [&] {
        for (size_t r = 0; r < each; ++r) visit(i * each + r);
      };
      std::optional<Value> condition = shares[i].is_inside;
      if (results && tile_.slots > 1) {
        const Value is_used = skeleton_.is_used(shares[i].slot);
        condition = condition ? *condition & is_used : is_used;
      }
      condition ? builder_.when(*condition, visit_share) : visit_share();
    }
  }

  int period_for(int first_radix) const {
    return may_pad_ && first_radix % 2 == 0 ? first_radix : 0;
  }

  int pitch() const {
    const int padded = tile_.length + (padding_period_ == 0 ? 0 : tile_.length / padding_period_);
    return form_.takes_whole_lines() ? padded : padded | 1;
  }

  /// An element's index in shared memory. Padding after each butterfly of the first pass avoids
  /// bank conflicts. Base and offset can be padded separately, since their sum never carries into
  /// another period.
  Value shared_place(const Element& element) const {
    const Value place = element.slot * pitch() + element.base;
    if (padding_period_ == 0) return place + element.offset;
    return place + quotient(element.base, padding_period_) +
           (element.offset + element.offset / padding_period_);
  }

  /// Stores `give` of each number that the thread holds in shared memory, for all threads to read.
  void share_held(FunctionRef<Value(const Number&)> give) {
    if (std::exchange(has_exchanged_, true)) builder_.barrier();
    for_each(shares_, x_.size(), /*results=*/false,
             [&](size_t i) { shared_.store(shared_place(held_[i]), give(x_[i])); });
    builder_.barrier();
  }

  /// Exchanges the numbers that the thread holds for the `wanted` ones, through shared memory. If
  /// the tile is too large for that, the real parts go first, and then the imaginary ones.
  Numbers exchange(const std::vector<Element>& wanted) {
    Numbers taken(wanted.size());
    const auto pass_on = [&](const auto& give, const auto& take) {
      share_held(give);
      for (size_t i = 0; i < wanted.size(); ++i)
        take(taken[i], shared_.load(shared_place(wanted[i])));
    };
    if (is_complex(shared_.type())) {
      pass_on([](const Number& z) { return joined(z); },
              [](Number& z, Value value) { z = parts_of(value); });
      return taken;
    }
    for (const auto part : {&Number::re, &Number::im}) {
      pass_on([&](const Number& z) { return z.*part; },
              [&](Number& z, Value value) { z.*part = value; });
    }
    return taken;
  }

  void run_passes() {
    int span = 1;
    for (const int radix : radices_) {
      FftPasses(radix).rest > 1 ? run_prime_pass(radix, span) : run_pass(radix, span);
      first_twiddle_ += span * powers_of_two_below(radix);
      span *= radix;
      most_held_ = std::max(most_held_, x_.size());
    }
  }

  /// With the radices in reverse order, the inverse starts from the very numbers that a thread
  /// holds. Swapping the parts before and after makes it an inverse. If more stages follow, the
  /// last of them swaps the parts back.
  void filter_and_invert() {
    for (size_t i = 0; i < x_.size(); ++i) x_[i] = product(x_[i], skeleton_.filter(held_[i]));
    for (Number& z : x_) std::swap(z.re, z.im);
    std::ranges::reverse(radices_);
    padding_period_ = period_for(radices_[0]);
    is_first_stage_ = true;
    run_passes();
    if (!form_.is_last) return;
    for (Number& z : x_) std::swap(z.re, z.im);
  }

  /// Puts the tile in shared memory, times the twiddle factors of a pass.
  void share_twiddled(int radix, int span) {
    const int part = tile_.length / radix;
    const std::vector<WorkItem> shares =
        deal(tile_.slots, tile_.length, !form_.takes_whole_lines());
    std::vector<Element> wanted;
    for (const WorkItem& share : shares) wanted.push_back({share.slot, share.j});
    x_ = span > 1 ? exchange(wanted) : Numbers(wanted.size());
    for (size_t i = 0; i < wanted.size(); ++i) {
      const auto& [slot, position, offset] = wanted[i];
      if (span > 1) {
        x_[i] = product(x_[i], skeleton_.root(remainder(position, span) * (part / span) *
                                              quotient(position, part)));
        continue;
      }
      x_[i] = skeleton_.load(wanted[i]);
      if (!form_.is_first) x_[i] = product(x_[i], skeleton_.twiddle(slot, position));
    }
    shares_ = shares;
    held_ = wanted;
    share_held([](const Number& z) { return joined(z); });
  }

  /// A pass whose butterflies are too large for a thread, which takes some outputs of one.
  void run_prime_pass(int prime, int span) {
    const int part = tile_.length / prime;
    const int butterflies = tile_.slots * part;
    const PrimeButterfly butterfly(builder_, form_.type, prime, butterflies,
                                   [&](Value k) { return skeleton_.root(k * part); });
    share_twiddled(prime, span);
    shares_ = deal(butterfly.blocks(), butterflies, false);
    x_.clear();
    held_.clear();
    for (const WorkItem& share : shares_) {
      const Value slot = quotient(share.j, part);
      const Value j = remainder(share.j, part);
      const Value k = remainder(j, span);
      const auto input = [&](Value r) {
        return parts_of(shared_.load(shared_place({slot, j + r * part})));
      };
      for (const auto& [r, z] : butterfly.outputs(share.slot, input)) {
        x_.push_back(z);
        held_.push_back({slot, (j - k) * prime + k + r * span});
      }
    }
  }

  /// `span` is the length of the transforms made so far.
  void run_pass(int radix, int span) {
    const int part = tile_.length / radix;
    // The first stage reads columns, and writes them as rows.
    const bool writes_rows = is_first_stage_ && (part == span || form_.is_last);
    const std::vector<WorkItem> shares = deal(tile_.slots, part, !writes_rows);
    std::vector<Element> wanted;
    for (const WorkItem& share : shares) {
      for (int r = 0; r < radix; ++r) wanted.push_back({share.slot, share.j, r * part});
    }
    Numbers given = span > 1 ? exchange(wanted) : x_;
    for (size_t i = given.size(); i < wanted.size(); ++i)
      given.push_back(skeleton_.load(wanted[i]));

    shares_ = shares;
    x_.clear();
    held_.clear();
    auto next = given.begin();
    for (const WorkItem& share : shares) {
      Numbers a(next, next + radix);
      next += radix;
      const Value k = span == 1      ? ir::like(share.j, 0)
                      : span == part ? share.j
                                     : remainder(share.j, span);
      if (span > 1) {
        multiply_by_powers(a, [&](int r) {
          return parts_of(twiddles_.load(k + (first_twiddle_ + span * powers_of_two_below(r))));
        });
      } else if (!is_first_stage_) {
        multiply_by_powers(
            a, [&](int r) { return skeleton_.twiddle(share.slot, ir::like(k, r * part)); },
            skeleton_.twiddle(share.slot, share.j));
      }
      std::ranges::copy(transformed(a), std::back_inserter(x_));
      const Value base = span == part ? k : (share.j - k) * radix + k;
      for (int r = 0; r < radix; ++r) held_.push_back({share.slot, base, r * span});
    }
  }

  void store() {
    for_each(shares_, x_.size(), /*results=*/true,
             [&](size_t i) { skeleton_.store(held_[i], x_[i]); });
  }

  void untangle() {
    const std::vector<WorkItem> shares = form_.pairs_slots()
                                             ? deal(tile_.slots / 2, tile_.length, true)
                                             : deal(tile_.slots, tile_.length / 2 + 1, false);
    std::vector<Element> wanted;
    for (const WorkItem& share : shares) {
      wanted.push_back({share.slot, share.j});
      wanted.push_back(skeleton_.mirror_of(wanted.back()));
    }
    // Neighbouring threads now access neighbouring elements, so no padding is needed.
    padding_period_ = 0;
    const Numbers z = exchange(wanted);
    for_each(shares, shares.size(), /*results=*/true,
             [&](size_t i) { skeleton_.store_untangled(wanted[2 * i], z[2 * i], z[2 * i + 1]); });
  }

  const FftForm& form_;
  FftTile tile_;
  /// Of the transform that is being made, which after a filter is the inverse.
  bool is_first_stage_ = form_.is_first;
  KernelBuilder builder_;
  FftSkeleton skeleton_;
  /// See `pass_twiddles`. The current pass has those from `first_twiddle_` on.
  ir::Memory twiddles_ = builder_.read_buffer(form_.type);
  int first_twiddle_ = 0;
  std::vector<int> radices_;
  /// Shared memory has one element of padding after every so many, or none if this is zero.
  int padding_period_ = 0;
  bool may_pad_ = true;
  ir::Memory shared_;
  size_t most_held_ = 0;
  bool has_exchanged_ = false;
  // What the thread holds after a pass: its work items, their values, and each value's place in the
  // tile.
  std::vector<WorkItem> shares_;
  Numbers x_;
  std::vector<Element> held_;
};

}  // namespace

std::vector<std::complex<double>> pass_twiddles(const FftForm& form) {
  std::vector<int> radices = radices_of(*form.tile);
  std::vector<std::complex<double>> table;
  for (int turn = 0; turn < (form.has_filter ? 2 : 1); ++turn) {
    int64_t span = 1;
    for (const int radix : radices) {
      for (int power = 1; power < radix; power *= 2) {
        for (int k = 0; k < span; ++k)
          table.push_back(root_of_unity(int64_t{k} * power, span * radix));
      }
      span *= radix;
    }
    std::ranges::reverse(radices);
  }
  return table;
}

ir::Kernel build_unrolled_fft(const FftForm& form, int shared_bytes) {
  return UnrolledKernel(form, shared_bytes).build();
}

}  // namespace numweft::gpu
