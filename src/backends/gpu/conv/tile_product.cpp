#include "backends/gpu/conv/tile_product.h"

#include <algorithm>

#include "backends/gpu/gemm/thread_grid.h"

namespace numweft::gpu {
namespace {

/// One operand's way from memory to registers. Shared memory holds it with depth as the slow index.
class Stager {
 public:
  Stager(KernelBuilder& builder, const TileOperand& operand, DType index_type, DType accumulator)
      : builder_(builder),
        operand_(operand),
        // The padding spreads the stores of chunks that lie along the depth over the banks.
        pitch_(operand.side + kTileChunk),
        vector_(std::min(kTileChunk, kVectorBytes / itemsize(accumulator))),
        shared_(builder.shared(accumulator, 2 * kTileDepth * pitch_)) {
    const int depth_unit = operand.chunks_along_depth ? kTileChunk : 1;
    const int outer_unit = kTileChunk / depth_unit;
    const int deep = kTileDepth / depth_unit;
    const int wide = ir::kGroupSize / deep;
    const Value thread = builder.thread();
    depth_ = (operand.threads_along_depth ? thread % deep : thread / wide) * depth_unit;
    const Value first = (operand.threads_along_depth ? thread / deep : thread % wide) * outer_unit;
    for (int before = 0; before < operand.side; before += wide * outer_unit) {
      outers_.push_back(first + before);
      const Value inside = operand.side < wide * outer_unit ? first % operand.side : first + before;
      readers_.push_back(operand.reader_of(ir::cast(inside, index_type)));
    }
  }

  std::vector<Values> fetch(Value first_depth) const {
    std::vector<Values> chunks;
    for (const TileOperand::Reader& read : readers_)
      chunks.push_back(read(first_depth + ir::cast(depth_, first_depth.type())));
    return chunks;
  }

  void stage(Value half, const std::vector<Values>& chunks) const {
    const auto store = [&] {
      const int run = operand_.chunks_along_depth ? 1 : vector_;
      for (size_t i = 0; i < chunks.size(); ++i) {
        const Value start = (half * kTileDepth + depth_) * pitch_ + outers_[i];
        for (int lane = 0; lane < kTileChunk; lane += run) {
          shared_.store(start + lane * (operand_.chunks_along_depth ? pitch_ : 1),
                        Values(chunks[i].begin() + lane, chunks[i].begin() + lane + run));
        }
      }
    };
    const bool has_spare_threads = operand_.side * kTileDepth < ir::kGroupSize * kTileChunk;
    has_spare_threads ? builder_.when(outers_[0] < operand_.side, store) : store();
  }

  /// A thread's elements at one depth: a chunk from `first` on in each band.
  Values fragment(Value half, Value first, int band, int depth) const {
    const Value start = half * (kTileDepth * pitch_) + first;
    Values values;
    for (int before = 0; before < operand_.side; before += band) {
      for (int lane = 0; lane < kTileChunk; lane += vector_) {
        const Values run = shared_.load(start + (depth * pitch_ + before + lane), vector_);
        values.insert(values.end(), run.begin(), run.end());
      }
    }
    return values;
  }

 private:
  KernelBuilder& builder_;
  const TileOperand& operand_;
  int pitch_;
  int vector_;
  ir::Memory shared_;
  Value depth_;
  Values outers_;
  std::vector<TileOperand::Reader> readers_;
};

}  // namespace

std::vector<TileBlock> multiply_tile(KernelBuilder& builder, const TileOperand& a,
                                     const TileOperand& b, Value begin, Value end,
                                     DType accumulator) {
  const Stager left(builder, a, begin.type(), accumulator);
  const Stager right(builder, b, begin.type(), accumulator);
  const int across = b.side < 64 ? b.side / kTileChunk : a.side < 64 ? 32 : 16;
  const int down = ir::kGroupSize / across;
  const ThreadGrid place(builder.thread(), across);
  const Value row = place.row * kTileChunk;
  const Value column = place.column * kTileChunk;
  std::vector<ir::Variables> sums(a.side / down);
  for (ir::Variables& line : sums)
    line = ir::make_variables(Values(b.side / across, builder.constant(accumulator, 0)));

  const ir::Variable current(builder.constant(int32, 0));
  const auto stage_around = [&](Value depth, Value half, FunctionRef<void()> work) {
    const std::vector<Values> from_a = left.fetch(depth);
    const std::vector<Values> from_b = right.fetch(depth);
    work();
    left.stage(half, from_a);
    right.stage(half, from_b);
    builder.barrier();
  };
  stage_around(begin, current.get(), [] {});
  builder.loop(begin, end, kTileDepth, [&](Value first_depth) {
    const Value half = current.get();
    stage_around(first_depth + kTileDepth, half ^ 1, [&] {
      for (int depth = 0; depth < kTileDepth; ++depth) {
        const Values from_a = left.fragment(half, row, down * kTileChunk, depth);
        const Values from_b = right.fragment(half, column, across * kTileChunk, depth);
        for (size_t i = 0; i < from_a.size(); ++i) {
          for (size_t j = 0; j < from_b.size(); ++j)
            sums[i][j].set(ir::fma(from_a[i], from_b[j], sums[i][j].get()));
        }
      }
    });
    current.set(half ^ 1);
  });

  std::vector<TileBlock> blocks;
  for (int i = 0; i < a.side / down; i += kTileChunk) {
    for (int j = 0; j < b.side / across; j += kTileChunk) {
      TileBlock block{
          ir::cast(row + i * down, begin.type()), ir::cast(column + j * across, begin.type()), {}};
      for (int line = i; line < i + kTileChunk; ++line)
        block.sums.push_back(
            ir::get({sums[line].begin() + j, sums[line].begin() + j + kTileChunk}));
      blocks.push_back(block);
    }
  }
  return blocks;
}

}  // namespace numweft::gpu
