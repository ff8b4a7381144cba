#include "ir/dot_product.h"

#include "base/memo_table.h"
#include "ir/arithmetic.h"

namespace numweft::ir {

const Reduction& dot_product(DType dtype, bool conjugates) {
  static MemoTable<Reduction> reductions;
  return reductions.get(MemoKey(dtype, conjugates), [&] {
    const auto term = [&](const Values& x) {
      return Values{(conjugates ? complex(real(x[0]), -imag(x[0])) : x[0]) * x[1]};
    };
    return Reduction{
        make_formula("matmul_dot", {dtype, dtype}, term),
        make_formula("add", {dtype, dtype}, [](const Values& x) { return Values{x[0] + x[1]}; }),
        {0},
        make_formula("finish", {dtype, int32}, [](const Values& x) { return Values{x[0]}; })};
  });
}

}  // namespace numweft::ir
