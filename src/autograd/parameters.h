#pragma once

#include <functional>
#include <memory>

#include "numweft/tensor.h"

namespace numweft::autograd {

/// Has `backward` call `listener` each time that it has added to the `grad` of `parameter`, which
/// is after all hooks. The calls end when `listener` is destroyed.
void listen_to_grad(const Tensor& parameter, std::weak_ptr<const std::function<void()>> listener);

/// Called from such a listener, this makes the running `backward` call `then` when it has finished.
void call_after_backward(std::weak_ptr<const std::function<void()>> then);

}  // namespace numweft::autograd
