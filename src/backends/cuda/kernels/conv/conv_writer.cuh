#pragma once

// How a warp stores the sums of a convolution. After it includes this file, the generated source
// defines `epilogue`. Before, it defines:
//
//   kOutputBytes, kOutputIsBfloat16   the result's type
//   kStoreRun, kStoresColumns         how many elements one store moves, and whether they are
//                                     neighbouring columns or neighbouring rows
//   kHasBias, Bias                    whether the epilogue takes a bias, and its type

#include "warp_boxes.cuh"

NUMWEFT_DEVICE float epilogue(float sum, Bias bias);

/// The offset in bytes of 64 columns in their row, and how many columns follow there.
struct ColumnBlock {
  i64 offset;
  int count;
};

/// Stores 16 rows of a warp's sums, which are laid out as tensor cores leave them.
class RowWriter {
  static constexpr int kPiecesOfColumn = 16 / kStoreRun;
  static constexpr int kOwnRows = kStoreRun == 1 ? 2 : kStoresColumns ? 4 : 1;

 public:
  /// Lane l gives the address of row l % 16, or null if that is outside the result.
  NUMWEFT_DEVICE RowWriter(char* own_row, i64 column_stride)
      : column_bytes_(column_stride * kOutputBytes), lane_(threadIdx.x % 32) {
    const u64 own = reinterpret_cast<u64>(own_row);
#pragma unroll
    for (int i = 0; i < kOwnRows; ++i) {
      const int row = kStoreRun == 1   ? lane_ / 4 + 8 * i
                      : kStoresColumns ? lane_ / 8 + 4 * i
                                       : lane_ % kPiecesOfColumn * kStoreRun;
      rows_[i] = reinterpret_cast<char*>(__shfl_sync(~0U, own, row));
    }
  }

  /// Takes the sums of 64 columns. `next_box` gives a box that no lane is still reading.
  NUMWEFT_DEVICE void store(float* sums, const ColumnBlock& block, const Bias* biases,
                            i64 bias_stride, auto next_box) const {
#pragma unroll
    for (int i = 0; i < 32; ++i) {
      Bias bias{};
      if (kHasBias) bias = biases[min(column_of(i), block.count - 1) * bias_stride];
      sums[i] = epilogue(sums[i], bias);
    }
    if constexpr (kStoreRun == 1) {
      store_elements(sums, block);
    } else if constexpr (kStoresColumns) {
#pragma unroll
      for (int first = 0; first < 64; first += kBoxColumns)
        store_along_rows(sums + first / 2, block, first, next_box());
    } else {
      store_along_columns(sums, block, next_box());
    }
  }

 private:
  NUMWEFT_DEVICE int column_of(int sum) const { return sum / 4 * 8 + lane_ % 4 * 2 + sum % 2; }

  NUMWEFT_DEVICE void store_elements(const float* sums, const ColumnBlock& block) const {
#pragma unroll
    for (int i = 0; i < 32; ++i) {
      char* const row = rows_[i / 2 % 2];
      if (row == nullptr || column_of(i) >= block.count) continue;
      char* const to = row + block.offset + column_of(i) * column_bytes_;
      if constexpr (kOutputBytes == 2) {
        *reinterpret_cast<u16*>(to) = pack_pair<kOutputIsBfloat16>(sums[i], 0);
      } else {
        *reinterpret_cast<float*>(to) = sums[i];
      }
    }
  }

  NUMWEFT_DEVICE void store_along_rows(const float* sums, const ColumnBlock& block, int first,
                                       char* box) const {
    fill_box(box, sums);
    __syncwarp();
    const int column = first + lane_ % 8 * kStoreRun;
#pragma unroll
    for (int i = 0; i < kOwnRows; ++i) {
      const uint4 piece =
          *reinterpret_cast<const uint4*>(box + box_offset(lane_ / 8 + 4 * i, lane_ % 8 * 16));
      if (rows_[i] != nullptr && column < block.count)
        *reinterpret_cast<uint4*>(rows_[i] + block.offset + column * kOutputBytes) = piece;
    }
  }

  /// For a channels-first result of 16 bits. The box has 32 bytes for each column.
  NUMWEFT_DEVICE void store_along_columns(const float* sums, const ColumnBlock& block,
                                          char* box) const {
    using Piece = typename Carrier<2 * kStoreRun>::Type;
    const auto place = [&](int column, int byte) {
      return box + column * 32 + (byte ^ (column & 4) << 2);
    };
#pragma unroll
    for (int i = 0; i < 16; ++i) {
      u32 pair = pack_pair<kOutputIsBfloat16>(sums[2 * i], sums[2 * i + 1]);
      asm volatile("movmatrix.sync.aligned.m8n8.trans.b16 %0, %0;" : "+r"(pair));
      *reinterpret_cast<u32*>(place(i / 2 * 8 + lane_ / 4, i % 2 * 16 + lane_ % 4 * 4)) = pair;
    }
    __syncwarp();
#pragma unroll
    for (int first = 0; first < 64; first += 32 / kPiecesOfColumn) {
      const int column = first + lane_ / kPiecesOfColumn;
      const Piece piece =
          *reinterpret_cast<const Piece*>(place(column, lane_ % kPiecesOfColumn * sizeof(Piece)));
      if (rows_[0] != nullptr && column < block.count)
        *reinterpret_cast<Piece*>(rows_[0] + block.offset + column * column_bytes_) = piece;
    }
  }

  i64 column_bytes_;
  int lane_;
  char* rows_[kOwnRows];
};
