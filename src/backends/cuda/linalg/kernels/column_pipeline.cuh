#pragma once

// LU and QR of a wide panel in one launch. Each block holds a few whole columns in registers. It
// applies the earlier blocks' columns as they arrive by mail, and then factors and posts its own.
// So the search or the sum down a column stays within one block, and the next block is only a
// message behind.
//
//   kHeld     the rows of a thread
//   kWidth    the columns of a block: 4 or 8

#include "mailbox.cuh"

constexpr int kWarps = 8;
constexpr int kThreads = 32 * kWarps;

/// A column's mail has all its rows, and then one more number.
constexpr int kNote = kHeld * kThreads;
constexpr int kMailPitch = kNote + 32;

using Rows = Element[kHeld][kWidth];

NUMWEFT_DEVICE int own_row(int i) { return i * kThreads + threadIdx.x; }

/// Rows and columns beyond the panel repeat its last.
NUMWEFT_DEVICE void load_block(const PanelProblem& problem, const Panel& a, int left, Rows& x) {
#pragma unroll
  for (int c = 0; c < kWidth; ++c) {
    const Line column = a.column(min(left + c, problem.columns - 1));
#pragma unroll
    for (int i = 0; i < kHeld; ++i) x[i][c] = column[min(own_row(i), problem.rows - 1)];
  }
}

/// The places of a thread's part of a column's mail, with the note last.
struct ColumnPlaces {
  const Bits* column;
  const Bits* own = settled(column + threadIdx.x);

  NUMWEFT_DEVICE const Bits* operator()(int i) const {
    return i < kHeld ? own + i * kThreads : column + kNote;
  }
};

/// Calls `use(j, rows, note)` for each column j before `left`.
NUMWEFT_DEVICE void for_earlier_columns(const Bits* mail, int left, const auto& use) {
  Letter<kHeld + 1> letter;
  if (left > 0) letter.request(ColumnPlaces{mail});
#pragma unroll 1
  for (int j = 0; j < left; ++j, mail += kMailPitch) {
    letter.wait(left - j <= 2 * kWidth, ColumnPlaces{mail});
    Element rows[kHeld];
#pragma unroll
    for (int i = 0; i < kHeld; ++i) rows[i] = letter[i];
    const Element note = letter[kHeld];
    letter.request(ColumnPlaces{mail + (j + 1 < left ? kMailPitch : 0)});
    use(j, rows, note);
  }
}
