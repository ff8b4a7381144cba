#pragma once

#include <stdexcept>
#include <string>

#include "numweft/core/export.h"

namespace numweft {

/// The base of every exception that the library throws. Messages open with the operation.
class NUMWEFT_API Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// An argument has the right type but a bad value or shape, or a file is malformed.
class NUMWEFT_API ValueError : public Error {
 public:
  using Error::Error;
};

namespace linalg {

/// A matrix is singular or not positive definite, or an iteration did not converge.
class NUMWEFT_API LinAlgError : public ValueError {
 public:
  using ValueError::ValueError;
};

}  // namespace linalg

/// An operation does not take this dtype, or these dtypes together.
class NUMWEFT_API TypeError : public Error {
 public:
  using Error::Error;
};

/// An index is out of range.
class NUMWEFT_API IndexError : public Error {
 public:
  using Error::Error;
};

/// A device has no room for an allocation. It stays usable.
class NUMWEFT_API MemoryError : public Error {
 public:
  using Error::Error;
};

/// A device is absent, or its driver reported a failure.
class NUMWEFT_API DeviceError : public Error {
 public:
  using Error::Error;
};

/// The operating system refused a file operation.
class NUMWEFT_API OSError : public Error {
 public:
  OSError(const std::string& message, int error_number)
      : Error(message), error_number_(error_number) {}

  /// The `errno` of the call that failed.
  int error_number() const { return error_number_; }

 private:
  int error_number_;
};

}  // namespace numweft
