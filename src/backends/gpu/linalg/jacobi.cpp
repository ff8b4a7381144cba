// eigh and svd of small matrices, each in one launch, by one-sided Jacobi in shared memory. Columns
// of G = A V and of V are rotated in pairs, half the matrix's columns at a time, in the order of a
// round-robin tournament. For the SVD a rotation makes a pair of G's columns orthogonal. For
// eigenvalues it zeroes the pair's element of Vᴴ G.

#include <algorithm>
#include <cmath>

#include "backends/gpu/linalg/kernel_arithmetic.h"
#include "primitives/linalg/spectrum.h"

namespace numweft::gpu {
namespace {

constexpr int kMostSweeps = 100;

struct Sizes {
  /// The largest side, which is even.
  int side;
  /// The threads that share a pair of columns.
  int lanes;

  int threads() const { return static_cast<int>(power_of_two_above(side / 2)) * lanes; }
  int matrices() const { return ir::kGroupSize / threads(); }
  /// The padding puts the columns of a warp's pairs in different banks.
  int pitch(DType dtype) const { return side + (lanes * itemsize(dtype) < 128 ? lanes : 0); }
  int shared_bytes(DType dtype, int subgroup) const {
    const int real_bytes = itemsize(real_dtype(dtype));
    const int for_sums = lanes > subgroup ? 10 * real_bytes * ir::kGroupSize / subgroup : 0;
    return matrices() * (side * (2 * pitch(dtype) * itemsize(dtype) + real_bytes) + 4) + for_sums +
           64;
  }
};

std::optional<Sizes> sizes_for(int64_t n, DType dtype, const Hardware& hardware) {
  if (n > 64) return std::nullopt;
  const auto side =
      static_cast<int>(n > 32 ? round_up(n, 16) : power_of_two_above(std::max<int64_t>(n, 4)));
  for (Sizes sizes{side, std::min(side / 4, 8)};
       sizes.threads() <= ir::kGroupSize && sizes.lanes <= side; sizes.lanes *= 2) {
    if (sizes.shared_bytes(dtype, hardware.subgroup) <= shared_budget(hardware)) return sizes;
  }
  return std::nullopt;
}

class JacobiKernel : public KernelArithmetic {
 public:
  JacobiKernel(const SpectrumTask& task, Sizes sizes, DType index_type, int subgroup)
      : KernelArithmetic(task.matrices.dtype()),
        sizes_(sizes),
        is_hermitian_(task.is_hermitian),
        given_(builder_, dtype_, Operand::Role::kInput, index_type),
        values_(builder_, real_dtype(dtype_), Operand::Role::kOutput, index_type),
        vectors_(builder_, dtype_, Operand::Role::kOutput, index_type),
        lanes_(builder_, sizes.lanes, subgroup),
        matrix_(builder_.thread() / sizes.threads()),
        pair_(builder_.thread() % sizes.threads() / sizes.lanes),
        columns_(builder_.shared(dtype_, sizes.matrices() * 2 * sizes.side * sizes.pitch(dtype_))),
        last_changes_(builder_.shared(int32, sizes.matrices() + 1)) {
    const Value count = integer();
    n_ = integer();
    const Value own = builder_.group() * sizes.matrices() + matrix_;
    item_ = least(own, count - 1);
    has_pair_ = (own < count) & (2 * pair_ < n_);
  }

  ir::Kernel build() {
    load();
    // With an odd side, a column of zeros makes up the numbers.
    const Value rounds = (n_ - 1) | 1;
    const ir::Variable goes_on(builder_.constant(bool_, true));
    builder_.loop(1, ir::like(n_, kMostSweeps + 1), 1, [&](Value sweep) {
      builder_.when(goes_on.get(), [&] {
        builder_.loop(0, rounds, 1, [&](Value round) {
          const auto wrapped = [&](Value i) { return choose(i < rounds, i, i - rounds); };
          rotate(wrapped(round + pair_),
                 choose(pair_ == 0, rounds, wrapped(round + rounds - pair_)), sweep);
          builder_.barrier();
        });
        goes_on.set(last_changes_.load(ir::like(n_, sizes_.matrices())) >= sweep);
      });
    });
    store();
    return builder_.finish(is_hermitian_ ? "jacobi_eigh" : "jacobi_svd");
  }

 private:
  enum Part : uint8_t { kG, kV };

  int rows() const { return sizes_.side / sizes_.lanes; }
  Value row(int i) const { return lanes_.member() + i * sizes_.lanes; }
  Value place(Part part, Value column, int i) const {
    const Value own = ir::select(has_pair_, column, 0);
    return ((matrix_ * 2 + int{part}) * sizes_.side + own) * sizes_.pitch(dtype_) + row(i);
  }
  Values read(Part part, Value column) {
    Values x;
    for (int i = 0; i < rows(); ++i) x.push_back(columns_.load(place(part, column, i)));
    return x;
  }
  void write(Part part, Value column, const Values& x) const {
    for (int i = 0; i < rows(); ++i) columns_.store(place(part, column, i), x[i]);
  }
  static Value dot(const Values& x, const Values& y) {
    Value sum = conj(x[0]) * y[0];
    for (size_t i = 1; i < x.size(); ++i) sum = ir::fma(conj(x[i]), y[i], sum);
    return sum;
  }

  // A singular matrix has too few directions for the columns of U. So a column that falls under a
  // floor is replaced by noise, which the rotations then make orthogonal to the rest. The matrix is
  // scaled up so that the noise is far below its rounding errors, but its squares are normal.
  double with_range(int exponent) const {
    return std::ldexp(1.0, real_dtype(dtype_) == float32 ? exponent : 4 * exponent);
  }
  double scale() const { return is_hermitian_ ? 1 : with_range(32); }
  double floor() const { return with_range(-48); }
  double noise_level() const { return 256 * floor(); }

  Values noise(Value column, Value sweep) {
    Values x;
    for (int i = 0; i < rows(); ++i) {
      Value bits = ir::cast((sweep * sizes_.side + column) * sizes_.side + row(i), uint32);
      for (int round = 0; round < 3; ++round) bits = (bits ^ (bits >> 15)) * 0x2C1B3C6DU;
      const Value uniform = ir::cast(bits >> 8, real_dtype(dtype_)) * 0x1p-23 - 1;
      x.push_back(widen(ir::select(row(i) < n_, uniform * noise_level(), 0)));
    }
    return x;
  }

  void load() {
    builder_.when(has_pair_, [&] {
      for (const Value column : {2 * pair_, 2 * pair_ + 1}) {
        Values g;
        Values v;
        for (int i = 0; i < rows(); ++i) {
          const Value x = given_.load(item_, least(row(i), n_ - 1), least(column, n_ - 1));
          g.push_back(choose((row(i) < n_) & (column < n_), scaled(x, scale()), number(0)));
          v.push_back(choose((row(i) == column) & (column < n_), number(1), number(0)));
        }
        write(kG, column, g);
        write(kV, column, v);
      }
    });
    builder_.when(builder_.thread() <= sizes_.matrices(),
                  [&] { last_changes_.store(builder_.thread(), ir::like(n_, 0)); });
    builder_.barrier();
  }

  void note_change(Value sweep) const {
    last_changes_.store(matrix_, sweep);
    last_changes_.store(ir::like(n_, sizes_.matrices()), sweep);
  }

  /// The pair's 2 by 2 matrix is [alpha, gamma; gamma*, beta]. Rounding errors alone could make
  /// gamma as large as `noise`.
  struct Problem {
    Value alpha;
    Value beta;
    Value gamma;
    Value noise;
  };

  Problem problem_of(const std::array<Values, 2>& g, const std::array<Values, 2>& v) {
    if (!is_hermitian_) {
      const Values sums =
          lanes_.total({real(dot(g[0], g[0])), real(dot(g[1], g[1])), dot(g[0], g[1])}, &add_each);
      // The mean of two floats' bits is near their geometric mean.
      const DType bits = signed_of_size(itemsize(sums[0].type()));
      const Value mean = (ir::bitcast(sums[0], bits) >> 1) + (ir::bitcast(sums[1], bits) >> 1);
      return {sums[0], sums[1], sums[2], ir::bitcast(mean, sums[0].type()) * (2 * epsilon())};
    }
    Value terms = real(number(0));
    for (int i = 0; i < rows(); ++i) {
      terms = ir::fma(magnitude(v[0][i]), magnitude(g[1][i]), terms);
      terms = ir::fma(magnitude(g[0][i]), magnitude(v[1][i]), terms);
    }
    const Values sums = lanes_.total({real(dot(v[0], g[0])), real(dot(v[1], g[1])),
                                      scaled(dot(v[0], g[1]) + dot(g[0], v[1]), 0.5), terms},
                                     &add_each);
    return {sums[0], sums[1], sums[2], ir::fma(sums[3], epsilon(), tiny())};
  }
  static Value magnitude(Value x) { return is_complex(x.type()) ? size(x) * 2 : abs(x); }

  void rotate(Value p, Value q, Value sweep) {
    const std::array g{read(kG, p), read(kG, q)};
    const std::array v{read(kV, p), read(kV, q)};
    const Problem problem = problem_of(g, v);
    Value is_needed = has_pair_ & (magnitude(problem.gamma) > problem.noise);
    if (!is_hermitian_) {
      const Value p_is_lost = (problem.alpha < floor() * floor()) & (p < n_);
      const Value is_lost = p_is_lost | ((problem.beta < floor() * floor()) & (q < n_));
      builder_.when(has_pair_ & is_lost, [&] {
        write(kG, choose(p_is_lost, p, q), noise(choose(p_is_lost, p, q), sweep));
        note_change(sweep);
      });
      is_needed = is_needed & !is_lost;
    }
    builder_.when(is_needed, [&] {
      note_change(sweep);
      const Value difference = (problem.beta - problem.alpha) * 0.5;
      const Value unit =
          power_of_two(ir::maximum(exponent_bits(difference), exponent_bits(problem.gamma)))
              .inverse;
      const Value d = abs(difference * unit);
      const Value gamma = scaled(problem.gamma, unit);
      // The tangent is gamma / run.
      const Value run = d + sqrt(ir::fma(d, d, square(gamma)));
      const Value length = sqrt(ir::fma(run, run, square(gamma)));
      const Value reciprocal = 1 / (length * (length + run));
      const Value sine = scaled(gamma, ir::copysign((length + run) * reciprocal, difference));
      // The rotation is applied as a correction, with 1 - cosine, because multiplying by a cosine
      // that has been rounded to 1 would lengthen the columns.
      const Value drop = square(gamma) * reciprocal;
      for (const Part part : {kG, kV}) {
        auto [x, y] = part == kG ? g : v;
        for (int i = 0; i < rows(); ++i) {
          const Value first = x[i] - ir::fma(conj(sine), y[i], scaled(x[i], drop));
          y[i] = y[i] + ir::fma(sine, x[i], -scaled(y[i], drop));
          x[i] = first;
        }
        write(part, p, x);
        write(part, q, y);
      }
    });
  }

  /// Stores the values in order, and their vectors as rows: those of V, and for the SVD then of U.
  void store() {
    const ir::Memory all_values =
        builder_.shared(real_dtype(dtype_), sizes_.matrices() * sizes_.side);
    const auto value_of = [&](Value column) {
      return all_values.load(matrix_ * sizes_.side + column);
    };
    Values sums;
    for (const Value column : {2 * pair_, 2 * pair_ + 1}) {
      const Values g = read(kG, column);
      const Values v = read(kV, column);
      sums.push_back(real(dot(v, v)));
      sums.push_back(real(dot(is_hermitian_ ? v : g, g)));
    }
    sums = lanes_.total(sums, &add_each);
    const Value has_converged = last_changes_.load(matrix_) < kMostSweeps;
    builder_.when(has_pair_ & (lanes_.member() == 0), [&] {
      for (int k = 0; k < 2; ++k) {
        const Value quotient = choose(has_converged, sums[2 * k + 1] / sums[2 * k], nan());
        all_values.store(matrix_ * sizes_.side + 2 * pair_ + k,
                         is_hermitian_ ? quotient : sqrt(quotient));
      }
    });
    builder_.barrier();
    builder_.loop(
        2 * pair_, ir::select(has_pair_, least(2 * pair_ + 2, n_), 0), 1, [&](Value column) {
          const Value value = value_of(column);
          const Value key = ir::sort_key(value, !is_hermitian_);
          const ir::Variable ahead(ir::like(n_, 0));
          builder_.loop(0, n_, 1, [&](Value other) {
            const Value its = ir::sort_key(value_of(other), !is_hermitian_);
            ahead.set(ahead.get() +
                      ir::cast((its < key) | ((its == key) & (other < column)), int32));
          });
          const Value rank = ahead.get();
          builder_.when(lanes_.member() == 0, [&] {
            const Value is_noise = value < 32 * noise_level();
            values_.store(item_, 0, rank,
                          is_hermitian_ ? value : ir::select(is_noise, 0, value * (1 / scale())));
          });
          for (int k = 0; k < (is_hermitian_ ? 1 : 2); ++k) {
            const Value squares = choose((column & 1) == 0, sums[k], sums[k + 2]);
            const Value length = choose(ir::isnan(value), value, sqrt(squares));
            const Values x = read(k == 0 ? kV : kG, column);
            for (int i = 0; i < rows(); ++i) {
              builder_.when(row(i) < n_, [&] {
                vectors_.store(item_, n_ * k + rank, row(i), over(x[i], length));
              });
            }
          }
        });
  }

  Sizes sizes_;
  bool is_hermitian_;
  MatrixOperand given_;
  MatrixOperand values_;
  MatrixOperand vectors_;
  Team lanes_;
  /// This thread's matrix among those of its workgroup, and its pair in that matrix.
  Value matrix_;
  Value pair_;
  ir::Memory columns_;
  /// The last sweep that changed each matrix, and then any of them.
  ir::Memory last_changes_;
  Value n_;
  Value item_;
  Value has_pair_;
};

}  // namespace

std::optional<Spectrum> GpuBackend::spectrum(const SpectrumTask& task) {
  const Tensor& a = task.matrices;
  const int64_t count = a.shape()[0];
  const int64_t n = a.shape()[1];
  const std::optional<Sizes> sizes = sizes_for(n, a.dtype(), hardware());
  if (!sizes) return std::nullopt;
  const Tensor values = allocate_tensor("spectrum", {count, 1, n}, real_dtype(a.dtype()), *this);
  const Tensor vectors =
      allocate_tensor("spectrum", {count, task.is_hermitian ? n : 2 * n, n}, a.dtype(), *this);
  const DType index_type =
      std::max(MatrixOperand::index_type_of(a), MatrixOperand::index_type_of(vectors));
  Arguments arguments;
  for (const Tensor* x : {&a, &values, &vectors}) MatrixOperand::pass(arguments, *x);
  arguments.integer(count);
  arguments.integer(n);
  arguments.expect_rounds({12, n});
  kernel(MemoKey("jacobi", task.is_hermitian, a.dtype(), index_type, sizes->side), [&] {
    return JacobiKernel(task, *sizes, index_type, hardware().subgroup).build();
  }).launch(ceil_div(count, sizes->matrices()), arguments);
  if (!task.wants_vectors) return Spectrum{values};
  const auto matrices_from = [&](int64_t first_row) {
    const TensorData& data = vectors.internal();
    const Layout layout{{count, n, n}, {vectors.strides()[0], 1, n}, first_row * n};
    return make_tensor(data.storage, *this, a.dtype(), layout, true);
  };
  return task.is_hermitian ? Spectrum{values, matrices_from(0)}
                           : Spectrum{values, matrices_from(n), matrices_from(0)};
}

}  // namespace numweft::gpu
