// The CPU's implementations of the primitives.

#pragma once

#include "core/backend.h"

namespace numweft::cpu {

void map(const MapTask& task);
void reduce(const ReduceTask& task);
/// Runs the task if it is an argmax or argmin of long enough contiguous rows, and says whether it
/// did.
bool locate_extremes(const ReduceTask& task);
bool rows(const RowsTask& task);
void resample(const ResampleTask& task);
void scan(const ScanTask& task);
void scatter(const IndexTask& task);
void sort(const SortTask& task);
void select(const SortTask& task);
void search(const Tensor& sorted, const Tensor& queries, bool right, const Tensor& positions);
void matmul(const MatmulTask& task);
MatmulPlan explain(const MatmulTask& task);
void convolve(const ConvTask& task);
void weight_product(const WeightProductTask& task);
/// Whether a product is of so few rows with 16-bit weights that it is best run as a
/// `weight_product`.
bool streams_weights(const MatmulTask& task);
void dequantize(const DequantizeTask& task);
void attend(const AttentionTask& task, const Tensor& result);
void attend_backward(const AttentionTask& task, const AttentionGradients& gradients);
void fft(const FftTask& task);
void panel(const PanelTask& task);
void rank_one_update(const PanelTask& task);
std::optional<Spectrum> spectrum(const SpectrumTask& task);
void sparse_product(const SparseProductTask& task);
SparseRows merge_sparse(const SparseMergeTask& task);
void substitute(const SubstitutionTask& task);

/// The elements that an evaluator takes at a time: a few blocks of them fit in L1.
inline constexpr int64_t kBlockSize = 1024;

/// Fewer elements than this are not worth another thread.
inline constexpr int64_t kGrainSize = 32768;

Backend& backend();

}  // namespace numweft::cpu
