#include "primitives/attention/group_parts.h"

#include "base/memo_table.h"
#include "ir/arithmetic.h"
#include "primitives/map.h"

namespace numweft::attention {

int64_t group_parts(int64_t group_size, int64_t wanted) {
  int64_t parts = 1;
  for (int64_t more = 2; more <= kMostGroupParts && parts < wanted; ++more) {
    if (group_size % more == 0) parts = more;
  }
  return parts;
}

void sum_group_parts(const Tensor& parts, const Tensor& total) {
  static MemoTable<ir::Formula> formulas;
  const int64_t count = parts.shape()[1] / total.shape()[1];
  const ir::Formula& formula = formulas.get(MemoKey(parts.dtype(), total.dtype(), count), [&] {
    const DType work = compute_dtype(parts.dtype());
    const std::vector<DType> inputs(count, parts.dtype());
    return ir::make_plain_formula("attention_sum", inputs, [&](const ir::Values& x) {
      ir::Value sum = ir::cast(x[0], work);
      for (size_t i = 1; i < x.size(); ++i) sum = sum + ir::cast(x[i], work);
      return ir::Values{ir::cast(sum, total.dtype())};
    });
  });
  MapTask map{&formula, total.shape(), {}};
  for (int64_t number = 0; number < count; ++number) {
    Access part = Access::of(parts, parts.shape());
    part.offset += number * part.strides[1];
    part.strides[1] *= count;
    map.operands.push_back(part);
  }
  map.operands.push_back(Access::of(total, total.shape()));
  run_map(backend_of(total), map);
}

}  // namespace numweft::attention
