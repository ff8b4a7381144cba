#include "primitives/element_function.h"

#include "backends/cpu/map/loops.h"
#include "backends/cpu/map/single_steps.h"

namespace numweft {

ElementFunction element_function(const ir::Node& node, DType operand) {
  const cpu::Loop single = cpu::find_single_step(node, operand);
  return single != nullptr ? single : cpu::find_loop(node, operand);
}

}  // namespace numweft
