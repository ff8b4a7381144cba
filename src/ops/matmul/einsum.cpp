// Sums of products over labelled axes, as matrix products of two arrays at a time.

#include <algorithm>
#include <array>
#include <bitset>
#include <tuple>

#include "base/errors.h"
#include "core/dtypes.h"
#include "core/shapes.h"
#include "numweft/elementwise.h"
#include "numweft/manipulation.h"
#include "numweft/products.h"
#include "numweft/reductions.h"
#include "ops/shape/views.h"

namespace numweft {
namespace {

/// A letter is its own label. The axes under an ellipsis have those below 32, the last the highest.
constexpr int kLabelCount = 128;
constexpr int kEllipsisEnd = 32;
constexpr size_t kMostArrays = 64;
using LabelSet = std::bitset<kLabelCount>;

LabelSet set_of(const Dims& labels) {
  LabelSet set;
  for (const int64_t label : labels) set.set(label);
  return set;
}

/// Those of `labels` that are in `set`, in their order.
Dims among(const Dims& labels, const LabelSet& set) {
  Dims found;
  for (const int64_t label : labels) {
    if (set[label]) found.push_back(label);
  }
  return found;
}

Dims joined_labels(const Dims& labels, const Dims& more) {
  if (labels.size() + more.size() > kMaxDimensions)
    fail<ValueError>("einsum: an array would have over {} dimensions", kMaxDimensions);
  return joined(labels, more);
}

/// An ellipsis stands for `hidden` axes, or if that is negative for those of `rank` that are left.
Dims parse_term(std::string_view term, int rank, int hidden) {
  const size_t dots = term.find("...");
  const int64_t letters = std::ssize(term) - (dots != std::string_view::npos ? 3 : 0);
  if (hidden < 0 && (dots != std::string_view::npos ? letters > rank : letters != rank))
    fail<ValueError>("einsum: {} does not fit an array of {} dimensions", quote(term), rank);
  if (hidden > 0 && dots == std::string_view::npos)
    fail<ValueError>("einsum: the result {} needs \"...\" for the axes without letters",
                     quote(term));
  Dims labels;
  for (size_t i = 0; i < term.size(); ++i) {
    if (i == dots) {
      for (int64_t left = hidden < 0 ? rank - letters : hidden; left > 0; --left)
        labels = joined_labels(labels, {kEllipsisEnd - left});
      i += 2;
    } else if ((term[i] >= 'a' && term[i] <= 'z') || (term[i] >= 'A' && term[i] <= 'Z')) {
      labels = joined_labels(labels, {term[i]});
    } else {
      fail<ValueError>("einsum: {} may hold only letters and one \"...\"", quote(term));
    }
  }
  return labels;
}

struct Term {
  Tensor array;
  Dims labels;

  /// The array with its axes in this order, and no new view if they are so already.
  Tensor in_order(const Dims& order) const { return order == labels ? array : permuted(order); }

  Tensor permuted(const Dims& order) const {
    Dims axes;
    for (const int64_t label : order)
      axes.push_back(std::ranges::find(labels, label) - labels.begin());
    return permute_dims(array, axes);
  }
};

class Contraction {
 public:
  Contraction(std::string text, const Tensors& operands) {
    std::erase(text, ' ');
    const size_t arrow = text.find("->");
    std::string_view inputs = std::string_view(text).substr(0, arrow);
    if (std::ranges::count(inputs, ',') + 1 != std::ssize(operands))
      fail<ValueError>("einsum: {} names {} arrays, but {} were given", quote(text),
                       std::ranges::count(inputs, ',') + 1, operands.size());
    if (operands.size() > kMostArrays)
      fail<ValueError>("einsum: takes at most {} arrays", kMostArrays);
    sizes_.fill(1);
    DType dtype = operands[0].dtype();
    for (const Tensor& x : operands) {
      const std::string_view term = inputs.substr(0, inputs.find(','));
      inputs.remove_prefix(std::min(term.size() + 1, inputs.size()));
      add(x, parse_term(term, x.ndim(), -1));
      dtype = promote("einsum", dtype, x.dtype());
    }
    for (Term& term : terms_)
      term = simplified({astype(term.array, dtype, {.copy = false}), term.labels});
    find_result(arrow != std::string::npos ? std::optional(text.substr(arrow + 2)) : std::nullopt);
  }

  Tensor run(const EinsumOptions& options) {
    const bool was_one_array = terms_.size() == 1;
    for (size_t i = 0; i < terms_.size(); ++i) sum_all_but(terms_[i], needed_beside(i, i));
    if (!options.path.empty() && options.path.size() + 1 != terms_.size())
      fail<ValueError>("einsum: a path for {} arrays has {} pairs, not {}", terms_.size(),
                       terms_.size() - 1, options.path.size());
    for (size_t step = 0; terms_.size() > 1; ++step) {
      // Without a choice, each product meets the next array.
      const auto [i, j] = !options.path.empty() ? options.path[step]
                          : options.optimize
                              ? best_pair()
                              : std::pair<int64_t, int64_t>(step == 0 ? 0 : std::ssize(terms_) - 1,
                                                            step == 0 ? 1 : 0);
      if (i == j || std::min(i, j) < 0 || std::max(i, j) >= std::ssize(terms_))
        fail<ValueError>(
            "einsum: ({}, {}) in the path is not a pair of the {} arrays that are left", i, j,
            terms_.size());
      Term product = multiply(terms_[i], terms_[j], needed_beside(i, j));
      terms_.erase(terms_.begin() + std::max(i, j));
      terms_.erase(terms_.begin() + std::min(i, j));
      terms_.push_back(std::move(product));
    }
    return was_one_array ? terms_[0].permuted(result_) : terms_[0].in_order(result_);
  }

 private:
  void add(const Tensor& x, const Dims& labels) {
    for (int d = 0; d < x.ndim(); ++d) {
      const int64_t size = x.shape()[d];
      int64_t& known = sizes_[labels[d]];
      const int64_t own =
          x.shape()[static_cast<int>(std::ranges::find(labels, labels[d]) - labels.begin())];
      if (size != own || (size != 1 && known != 1 && size != known)) {
        fail<ValueError>("einsum: {} has the sizes {} and {}",
                         labels[d] < kEllipsisEnd ? "an axis under \"...\""
                                                  : std::string(1, static_cast<char>(labels[d])),
                         size != own ? own : known, size);
      }
      if (size != 1) known = size;
      if (counts_[labels[d]]++ == 0) labels_.push_back(static_cast<int>(labels[d]));
    }
    terms_.push_back({x, labels});
  }

  /// A repeated label becomes a diagonal, and an axis that is only broadcast goes.
  Term simplified(const Term& term) const {
    Walk walk;
    Dims labels;
    for (int d = 0; d < term.labels.size(); ++d) {
      if (term.array.shape()[d] != sizes_[term.labels[d]]) continue;
      const auto at = static_cast<int>(std::ranges::find(labels, term.labels[d]) - labels.begin());
      if (at == labels.size()) {
        labels.push_back(term.labels[d]);
        walk.shape.push_back(term.array.shape()[d]);
        walk.axes.push_back(0);
      }
      walk.axes[at] |= int64_t{1} << d;
    }
    return labels == term.labels ? term : Term{view_walk(term.array, walk), labels};
  }

  void find_result(const std::optional<std::string>& given) {
    const auto hidden = static_cast<int>(std::count_if(
        counts_.begin(), counts_.begin() + kEllipsisEnd, [](int count) { return count > 0; }));
    std::string implied = "...";
    for (int label = kEllipsisEnd; label < kLabelCount; ++label) {
      if (counts_[label] == 1) implied += static_cast<char>(label);
    }
    result_ = parse_term(given.value_or(implied), 0, hidden);
    for (const int64_t label : result_) {
      if (counts_[label] == 0 || std::ranges::count(result_, label) > 1)
        fail<ValueError>("einsum: {} must be in an array, and in the result only once",
                         static_cast<char>(label));
    }
  }

  LabelSet needed_beside(size_t i, size_t j) const {
    LabelSet needed = set_of(result_);
    for (size_t other = 0; other < terms_.size(); ++other) {
      if (other != i && other != j) needed |= set_of(terms_[other].labels);
    }
    return needed;
  }

  Dims shape_of(Dims labels) const {
    for (int64_t& label : labels) label = sizes_[label];
    return labels;
  }

  double volume_of(const LabelSet& set) const {
    double volume = 1;
    for (const int label : labels_) volume *= set[label] ? static_cast<double>(sizes_[label]) : 1;
    return volume;
  }

  /// Of the pairs that share a label, that which frees the most memory, and then takes the least
  /// work.
  std::pair<int64_t, int64_t> best_pair() const {
    if (terms_.size() == 2) return {0, 1};
    std::tuple<bool, double, double, size_t, size_t> best{true, INFINITY, 0, 0, 1};
    for (size_t j = 1; j < terms_.size(); ++j) {
      for (size_t i = 0; i < j; ++i) {
        const LabelSet a = set_of(terms_[i].labels);
        const LabelSet b = set_of(terms_[j].labels);
        best =
            std::min(best, {(a & b).none(),
                            volume_of((a | b) & needed_beside(i, j)) - volume_of(a) - volume_of(b),
                            volume_of(a | b), i, j});
      }
    }
    return {std::get<3>(best), std::get<4>(best)};
  }

  static void sum_all_but(Term& term, const LabelSet& kept) {
    Dims axes;
    for (int d = 0; d < term.labels.size(); ++d) {
      if (!kept[term.labels[d]]) axes.push_back(d);
    }
    if (axes.empty()) return;
    const Tensor& x = term.array;
    term = {
        x.dtype() == bool_ ? any(x, {.axis = axes}) : sum(x, {.axis = axes, .dtype = x.dtype()}),
        among(term.labels, kept)};
  }

  Term multiply(const Term& a, const Term& b, const LabelSet& kept) const {
    const LabelSet shared = set_of(a.labels) & set_of(b.labels);
    const Dims batch = among(a.labels, shared & kept);
    const Dims summed = among(a.labels, shared & ~kept);
    const Dims rows = among(a.labels, ~shared);
    const Dims columns = among(b.labels, ~shared);
    const Dims labels = joined_labels(joined_labels(batch, rows), columns);
    if (rows.size() == 1 && columns.size() == 1 && summed.size() == 1) {
      return {matmul(a.in_order(joined(batch, {rows[0], summed[0]})),
                     b.in_order(joined(batch, {summed[0], columns[0]}))),
              labels};
    }
    const auto matrices = [&](const Term& term, const Dims& outer) {
      return term.in_order(joined_labels(joined_labels(batch, outer), summed))
          .reshape(joined_labels(
              shape_of(batch), {element_count(shape_of(outer)), element_count(shape_of(summed))}));
    };
    const Tensor left = matrices(a, rows);
    const Tensor right = matrices(b, columns).mT();
    return {(summed.empty() ? left * right : matmul(left, right)).reshape(shape_of(labels)),
            labels};
  }

  std::vector<Term> terms_;
  std::array<int64_t, kLabelCount> sizes_{};
  std::array<int, kLabelCount> counts_{};
  /// The labels that occur.
  detail::InlineVector<int, kLabelCount> labels_;
  Dims result_;
};

}  // namespace

Tensor einsum(const std::string& subscripts, const Tensors& operands,
              const EinsumOptions& options) {
  return Contraction(subscripts, operands).run(options);
}

Tensor kron(const Tensor& a, const Tensor& b) {
  const auto size = [](const Tensor& x, int from_end) {
    return from_end <= x.ndim() ? x.shape()[x.ndim() - from_end] : 1;
  };
  Dims left;
  Dims right;
  Dims shape;
  for (int from_end = std::max(a.ndim(), b.ndim()); from_end > 0; --from_end) {
    left = joined_labels(left, {size(a, from_end), 1});
    right = joined_labels(right, {1, size(b, from_end)});
    shape.push_back(element_count({size(a, from_end), size(b, from_end)}));
  }
  return (a.reshape(left) * b.reshape(right)).reshape(shape);
}

}  // namespace numweft
