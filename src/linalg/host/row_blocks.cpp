#include "linalg/host/row_blocks.h"

#include "base/host_threads.h"
#include "core/backend.h"
#include "linalg/formulas.h"

namespace numweft::linalg {
namespace {

/// How many blocks the rows below the top square are cut into, or 1 if the matrix stays whole.
int64_t block_count_for(const Tensor& a) {
  constexpr int64_t kUsualThreads = 8;
  constexpr int64_t kLeastProducts = 1 << 17;
  constexpr int64_t kCachedBytes = 256 << 10;
  if (a.size() == 0 || capabilities_of(a).queues_work || count_of(a) > 4) return 1;
  const int64_t width = columns_of(a);
  const int64_t squares = rows_of(a) / width;
  const int64_t products = rows_of(a) * (width + 8) * width;
  // The stack, which has a square for each block, should take no longer than a block does.
  int64_t count = 1;
  while (count < kUsualThreads && 4 * count * count <= squares && squares >= 8 &&
         2 * count * kLeastProducts <= products)
    count *= 2;
  // A few blocks would use fewer threads than the steps on a whole wide matrix do.
  if ((width >= 48 && count < 4) || (width > 128 && count < kUsualThreads)) return 1;
  if (count < kUsualThreads) return count;
  // Rounding errors grow with the length of a block's inner products, so a narrow one is no taller.
  const int64_t row_bytes = std::max<int64_t>(width, 16) * itemsize(a.dtype());
  const int64_t cached = ceil_div(rows_of(a) * row_bytes, kCachedBytes);
  return round_up(std::clamp<int64_t>(squares / 16, 1, cached), kUsualThreads);
}

Tensor block_of(const Tensor& x, int64_t block, int64_t count) {
  const int64_t top = columns_of(x);
  const int64_t below = rows_of(x) - top;
  return rows(x, top + below * block / count, top + below * (block + 1) / count);
}

Tensor square_of(const Tensor& stack, int64_t number) {
  return rows(stack, number * columns_of(stack), (number + 1) * columns_of(stack));
}

Tensor empty_stack(const Tensor& a, int64_t blocks) {
  return empty({count_of(a), (blocks + 1) * columns_of(a), columns_of(a)}, same_kind(a));
}

void each_block(int64_t count, FunctionRef<void(int64_t)> task) {
  run_on_host_threads(count, 1, [&](int64_t begin, int64_t end) {
    for (int64_t block = begin; block < end; ++block) task(block);
  });
}

}  // namespace

ThinQr::ThinQr(const Tensor& a)
    : ThinQr(a, [](const Tensor& to, const Tensor& from) { copyto(to, from); }) {}

ThinQr::ThinQr(const Tensor& a, Load load) : blocks_(block_count_for(a)) {
  const auto factored = [&](const Tensor& part) {
    const Tensor work = empty_column_major(part);
    load(work, part);
    return blocked::Reflectors::of(work);
  };
  const int64_t count = std::ssize(blocks_);
  if (count == 1) {
    blocks_[0] = factored(a);
    return;
  }
  const Tensor stack = empty_stack(a, count);
  load(square_of(stack, 0), square_of(a, 0));
  each_block(count, [&](int64_t block) {
    blocks_[block] = factored(block_of(a, block, count));
    copy_upper(square_of(stack, block + 1), square_of(blocks_[block].packed, 0));
  });
  stack_ = std::make_unique<ThinQr>(stack);
}

void ThinQr::copy_r(const Tensor& r) const {
  stack_ ? stack_->copy_r(r) : copy_upper(r, square_of(blocks_[0].packed, 0));
}

void ThinQr::multiply(const Tensor& out, const std::optional<Tensor>& square) const {
  const auto reflect = [](const blocked::Reflectors& q, const Tensor& x, const Tensor& top) {
    copyto(square_of(x, 0), top);
    copyto(rows(x, columns_of(x)), zeros({}, same_kind(x)));
    q.apply(x);
  };
  if (!stack_) return square ? reflect(blocks_[0], out, *square) : blocks_[0].form(out);
  const int64_t count = std::ssize(blocks_);
  const Tensor stack = empty_stack(out, count);
  stack_->multiply(stack, square);
  copyto(square_of(out, 0), square_of(stack, 0));
  each_block(count, [&](int64_t block) {
    reflect(blocks_[block], block_of(out, block, count), square_of(stack, block + 1));
  });
}

}  // namespace numweft::linalg
