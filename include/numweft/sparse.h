#pragma once

// Sparse matrices, as in scipy.sparse. The rows, the columns and the entries each number below 2³¹.
//
// What makes a new pattern of entries waits for the device, and so cannot be traced by `compile`.
// All of it is differentiable in the values.

#include <memory>
#include <optional>
#include <span>
#include <string>
#include <variant>
#include <vector>

#include "numweft/creation.h"
#include "numweft/io.h"

namespace numweft::sparse {

class Pattern;

struct ArrayOptions {
  /// Unset, it is just large enough for the indices.
  std::optional<Dims> shape{};
  std::optional<DType> dtype{};
  /// Unset, that of the values.
  std::optional<Device> device{};
};

/// A handle to a sparse matrix. Its entries are sorted, with no duplicates. The sparsity pattern
/// never changes, but the values may be written through `data()`.
class NUMWEFT_API Array {
 public:
  /// "coo", "csr" or "csc".
  std::string format() const;
  Dims shape() const;
  DType dtype() const { return data_.dtype(); }
  Device device() const { return data_.device(); }
  /// How many entries are stored, zeros among them.
  int64_t nnz() const { return data_.size(); }

  const Tensor& data() const { return data_; }
  // These are int32, and read-only.
  /// For each entry, its row and its column.
  Tensor row() const;
  Tensor col() const;
  /// Only CSR and CSC matrices have these.
  Tensor indices() const;
  Tensor indptr() const;

  /// A matrix with the same sparsity pattern and other values, which are not copied.
  Array with_data(const Tensor& data) const;
  Array copy() const { return with_data(data_.copy()); }
  Array astype(DType dtype) const { return with_data(data_.astype(dtype)); }
  Array to_device(Device device) const;

  Array tocoo() const;
  Array tocsr() const;
  Array tocsc() const;
  Array asformat(const std::string& format) const;
  Tensor toarray() const;

  /// The transpose, which shares the values. CSR becomes CSC, and CSC becomes CSR.
  Array T() const;
  Array conj() const;
  Array without_zeros() const;

  /// Without an axis, it is the sum of all entries.
  Tensor sum(std::optional<int64_t> axis = {}) const;
  Tensor diagonal(int64_t k = 0) const;
  /// The rows, or for axis 1 the columns, that a vector of integers names.
  Array take(const Tensor& indices, int64_t axis = 0) const;
  /// Python's `a[rows, columns]` with two slices. For other subscripts, see `getitem`.
  Array slice(const Slice& rows, const Slice& columns = {}) const;
  /// The elements at the places that two arrays of integers give together.
  Tensor at(const Tensor& rows, const Tensor& columns) const;

  // For the library's own use. A matrix that is stored by columns has the pattern of its transpose.
  Array(std::shared_ptr<const Pattern> pattern, Tensor data, bool by_columns = false,
        bool is_coo = false);
  const std::shared_ptr<const Pattern>& pattern() const { return pattern_; }
  bool by_columns() const { return by_columns_; }

 private:
  Array arranged(bool by_columns) const;

  std::shared_ptr<const Pattern> pattern_;
  Tensor data_;
  bool by_columns_;
  bool is_coo_;
};

/// Python's `a[rows]` or `a[rows, columns]`, of integers, slices, arrays of positions and masks. A
/// slice beside a slice or a vector gives a sparse matrix. Anything else gives a dense array.
NUMWEFT_API std::variant<Array, Tensor> getitem(const Array& a, std::span<const Index> subscript);

// Indices may have any integer dtype, and be in any order. Duplicate entries are summed.
NUMWEFT_API Array coo_array(const Tensor& data, const Tensor& row, const Tensor& col,
                            const ArrayOptions& options = {});
NUMWEFT_API Array csr_array(const Tensor& data, const Tensor& indices, const Tensor& indptr,
                            const ArrayOptions& options = {});
NUMWEFT_API Array csc_array(const Tensor& data, const Tensor& indices, const Tensor& indptr,
                            const ArrayOptions& options = {});

// The elements of a dense matrix that are not zero.
NUMWEFT_API Array coo_array(const Tensor& dense);
NUMWEFT_API Array csr_array(const Tensor& dense);
NUMWEFT_API Array csc_array(const Tensor& dense);

// These give CSR.
NUMWEFT_API Array eye_array(int64_t m, std::optional<int64_t> n = {},
                            const EyeOptions& options = {});
/// Each diagonal is a vector of its length, or one number for all of it. Unset, the shape is
/// square.
NUMWEFT_API Array diags_array(const Tensors& diagonals, const std::vector<int64_t>& offsets,
                              const ArrayOptions& options = {});
NUMWEFT_API Array kron(const Array& a, const Array& b);

// A place with no entry adds nothing to a product, even beside an infinity or NaN. An entry whose
// terms cancel stays, as a zero.
NUMWEFT_API Array add(const Array& a, const Array& b);
NUMWEFT_API Array subtract(const Array& a, const Array& b);
NUMWEFT_API Array multiply(const Array& a, const Array& b);
/// `b` is a number, or a dense array that broadcasts to the shape of `a`.
NUMWEFT_API Array multiply(const Array& a, const Operand& b);
NUMWEFT_API Array divide(const Array& a, const Operand& b);
NUMWEFT_API Array matmul(const Array& a, const Array& b);
/// The dense factor is a vector, a matrix, or a stack of matrices.
NUMWEFT_API Tensor matmul(const Array& a, const Tensor& b);
NUMWEFT_API Tensor matmul(const Tensor& a, const Array& b);

inline Array operator+(const Array& a, const Array& b) { return add(a, b); }
inline Array operator-(const Array& a, const Array& b) { return subtract(a, b); }
inline Array operator*(const Array& a, const Array& b) { return multiply(a, b); }
inline Array operator*(const Array& a, const Operand& b) { return multiply(a, b); }
inline Array operator*(const Operand& a, const Array& b) { return multiply(b, a); }
inline Array operator/(const Array& a, const Operand& b) { return divide(a, b); }
NUMWEFT_API Array operator-(const Array& a);

class Array24;
/// Prunes to 2:4 sparsity. Of each four neighbours in a row it keeps the two largest magnitudes,
/// and of equals the earlier. The number of columns must be a multiple of four.
NUMWEFT_API Array24 prune_24(const Tensor& x);
/// With 16-bit floats, it runs on the sparse tensor cores of a card that has them.
NUMWEFT_API Tensor matmul(const Array24& a, const Tensor& b);

/// A matrix with 2:4 structured sparsity: it keeps two of every four neighbours along its rows.
class NUMWEFT_API Array24 {
 public:
  Dims shape() const { return {data_.shape()[0], 2 * data_.shape()[1]}; }
  DType dtype() const { return data_.dtype(); }
  Device device() const { return data_.device(); }
  /// What each row keeps, in order.
  const Tensor& data() const { return data_; }
  Tensor toarray() const;

 private:
  friend Array24 prune_24(const Tensor& x);
  friend Tensor matmul(const Array24& a, const Tensor& b);
  Array24(Tensor data, Tensor places) : data_(std::move(data)), places_(std::move(places)) {}

  Tensor data_;
  /// The 2:4 metadata: two bits for the position of each kept element, in the order that tensor
  /// cores read, with 32 words for each block of 16 by 64. Word 4r + q has the columns from 16q on,
  /// of row r in its low half and of row r + 8 in its high half.
  Tensor places_;
};

NUMWEFT_API Tensor matmul(const Tensor& a, const Array24& b);

/// Reads a file of scipy.sparse.save_npz. CSR, CSC and COO keep their format, and DIA and BSR
/// become CSR. Unset, the dtype is the file's.
NUMWEFT_API Array load_npz(const FileSource& source, const CreationOptions& options = {});
/// Writes a file that scipy.sparse.load_npz reads.
NUMWEFT_API void save_npz(const FileTarget& target, const Array& a, bool compressed = true);

/// Reads a Matrix Market file, which may be gzipped: a coordinate file as COO, and an array file as
/// a dense matrix. Unset, the dtype is float64, complex128 or int64.
NUMWEFT_API std::variant<Array, Tensor> mmread(const FileSource& source,
                                               const CreationOptions& options = {});

struct MmWriteOptions {
  std::string comment{};
  /// "real", "integer", "complex" or "pattern". Unset, the dtype decides.
  std::optional<std::string> field{};
  /// Significant digits. Unset, as many as give each number back exactly.
  std::optional<int64_t> precision{};
  /// "general", or else "symmetric", "skew-symmetric" or "hermitian", which the matrix must then
  /// be.
  std::string symmetry = "general";
};

/// A name that ends in ".gz" is compressed. The file is replaced whole, or not at all.
NUMWEFT_API void mmwrite(const FileTarget& target, const Array& a,
                         const MmWriteOptions& options = {});
NUMWEFT_API void mmwrite(const FileTarget& target, const Tensor& a,
                         const MmWriteOptions& options = {});

}  // namespace numweft::sparse
