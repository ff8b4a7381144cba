#pragma once

// The parts of the CPU's scatters that gain from wide vectors.

#include <cstdint>

namespace numweft::cpu {

/// Whether any index is outside the range from `-below_zero` to `last`.
template <class Index>
bool any_outside(const Index* indices, int64_t step, int64_t count, int64_t below_zero,
                 int64_t last);

/// totals += terms.
void add_widened(double* totals, const float* terms, int64_t length);

/// Writes a row that is `start` plus the lines, which are added in order, and in float64 if they
/// are float32. `row` may be `start`.
template <class Term>
void add_lines(Term* row, const Term* start, const Term* const* lines, int64_t count,
               int64_t length);

}  // namespace numweft::cpu
