#include "ir/nan_extreme.h"

#include <cmath>

#include "base/memo_table.h"
#include "core/dtypes.h"
#include "ir/arithmetic.h"

namespace numweft::ir {

const Reduction& nan_extreme(DType dtype, Fold fold) {
  static MemoTable<Reduction> reductions;
  return reductions.get(MemoKey(dtype, fold), [&] {
    const DType wide = compute_dtype(dtype);
    const char* const name = fold == Fold::kMaximum ? "nanmax" : "nanmin";
    const auto combine = [&](const Values& x) {
      return Values{
          select(isnan(x[0]), x[1], select(isnan(x[1]), x[0], apply_fold(fold, x[0], x[1])))};
    };
    return Reduction{
        make_formula(name, {dtype}, [&](const Values& x) { return Values{cast(x[0], wide)}; }),
        make_formula(name, {wide, wide}, combine),
        {NAN},
        make_formula(name, {wide, wide},
                     [&](const Values& x) { return Values{cast(x[0], dtype)}; })};
  });
}

}  // namespace numweft::ir
