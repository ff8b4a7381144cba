#include "backends/gpu/fft/fft_skeleton.h"

namespace numweft::gpu {

std::vector<int> prime_factors(int64_t length) {
  std::vector<int> primes;
  for (int prime = 2; length > 1; ++prime) {
    for (; length % prime == 0; length /= prime) primes.insert(primes.begin(), prime);
  }
  return primes;
}

FftSkeleton::FftSkeleton(KernelBuilder& builder, const FftForm& form)
    : builder_(builder),
      form_(form),
      input_(builder.read_buffer(form.reads_reals ? real_dtype(form.type) : form.type)),
      roots_(builder.read_buffer(form.type)),
      output_(builder.write_buffer(
          form.is_last && form.kind == FftKind::kToReal ? real_dtype(form.type) : form.type)),
      scale_(builder.scalar(real_dtype(form.type))),
      work_(builder.scalar(form.index_type)),
      step_bits_(builder.scalar(form.index_type)),
      fine_count_(builder.scalar(form.index_type)),
      length_(form.tile ? builder.constant(int32, form.tile->length) : builder.scalar(int32)),
      slots_(form.tile ? builder.constant(int32, form.tile->slots) : builder.scalar(int32)),
      columns_(form.takes_whole_lines() ? constant(1)
               : form.folds             ? constant(2)
                                        : builder.scalar(form.index_type)),
      span_(form.is_first ? constant(1) : builder.scalar(form.index_type)),
      twiddle_step_(form.is_first ? Value() : builder.scalar(form.index_type)),
      n_(columns_ * index(length_)),
      input_factors_(form.has_input_factors ? builder.read_buffer(form.type) : ir::Memory()),
      output_factors_(form.has_output_factors ? builder.read_buffer(form.type) : ir::Memory()),
      filter_(form.has_filter ? builder.read_buffer(form.type) : ir::Memory()),
      input_length_(form.has_input_factors ? builder.scalar(form.index_type) : Value()),
      output_length_(form.cuts_output ? builder.scalar(form.index_type) : Value()) {}

int64_t FftSkeleton::pass(Arguments& arguments, const FftForm& form, const FftStage& stage) {
  const FftTask& task = stage.task;
  const TwiddleTable table(task.kind, task.length);
  const int64_t columns = task.stride * task.length / stage.tile.length;
  const int64_t work = task.lines / task.stride * (form.pairs_slots() ? columns / 2 + 1 : columns);
  const auto pass_lines = [&](const Tensor& x, bool has_all_lines) {
    const int64_t skipped = has_all_lines ? stage.first_line * x.shape().back() : 0;
    arguments.buffer(*x.internal().storage, x.internal().layout.offset + skipped, x.dtype());
  };
  pass_lines(task.input, form.is_first);
  arguments.buffer(task.roots);
  pass_lines(task.output, form.is_last);
  const DType real = real_dtype(form.type);
  arguments.scalar(encode("fft", task.scale / (form.untangles() ? 2 : 1), real), real);
  for (const int64_t number : {work, int64_t{table.step_bits}, table.fine_count})
    arguments.integer(number);
  if (!form.tile) {
    for (const int number : {stage.tile.length, stage.tile.slots}) arguments.integer(number);
  }
  if (!form.takes_whole_lines() && !form.folds) arguments.integer(columns);
  if (!form.is_first) {
    arguments.integer(stage.span);
    arguments.integer(table.n / stage.span / stage.tile.length);
  }
  if (form.has_input_factors) arguments.buffer(*task.input_factors);
  if (form.has_output_factors) arguments.buffer(*task.output_factors);
  if (form.has_filter) arguments.buffer(*task.filter);
  if (form.has_input_factors) arguments.integer(task.input.shape().back());
  if (form.cuts_output) arguments.integer(task.output.shape().back());
  return ceil_div(work, stage.tile.slots / (form.pairs_slots() ? 2 : 1));
}

FftSkeleton::Column FftSkeleton::column_of(Value slot) const {
  const Value group = index(builder_.group());
  if (!form_.pairs_slots()) {
    const Value wanted = group * index(slots_) + index(slot);
    const Value overall = ir::minimum(wanted, work_ - 1);
    const Value line = overall / columns_;
    return {overall, line, form_.takes_whole_lines() ? constant(0) : overall - line * columns_,
            wanted < work_};
  }
  const Value half = slots_ >> 1;
  const Value wanted = group * index(half) + index(ir::minimum(slot, slots_ - 1 - slot));
  const Value overall = ir::minimum(wanted, work_ - 1);
  const Value pairs = (columns_ >> 1) + 1;
  const Value line = overall / pairs;
  const Value pair = overall - line * pairs;
  return {overall, line, ir::select((slot < half) | (pair == 0), pair, columns_ - pair),
          wanted < work_};
}

Value FftSkeleton::below(Value place, int offset, int scale) const {
  return place * scale + columns_ * (offset * scale);
}

Number FftSkeleton::table_root(Value k) const {
  if (!form_.has_fine_roots) return parts_of(roots_.load(k));
  const Value steps = k >> step_bits_;
  const Number coarse = parts_of(roots_.load(fine_count_ + steps));
  return coarse + product(coarse, parts_of(roots_.load(k - (steps << step_bits_))));
}

Number FftSkeleton::root(Value k) const {
  if (form_.is_strided) return table_root(index(k));
  return table_root(index(k) * (columns_ * (form_.kind == FftKind::kComplex ? 1 : 2)));
}

Number FftSkeleton::twiddle(Value slot, Value position) const {
  const Value column = column_of(slot).in_line;
  return table_root((form_.is_last ? column : column % span_) * twiddle_step_ * index(position));
}

Number FftSkeleton::filter(const Element& element) const {
  const Value k = column_of(element.slot).in_line + columns_ * index(element.base);
  return parts_of(filter_.load(below(k, element.offset)));
}

Number FftSkeleton::input_at(FunctionRef<Value(int)> scaled_place) const {
  if (!form_.reads_reals || form_.kind == FftKind::kComplex) {
    const Value x = input_.load(scaled_place(1));
    return form_.reads_reals ? Number{x, ir::like(x, 0)} : parts_of(x);
  }
  const Value first = scaled_place(2);
  if (!form_.has_aligned_pairs) return {input_.load(first), input_.load(first + 1)};
  const Values pair = input_.load(first, 2);
  return {pair[0], pair[1]};
}

Number FftSkeleton::tangled(const Column& column, Value k) const {
  const auto at = [&](Value i) {
    const Number z = parts_of(input_.load(column.line * (n_ + 1) + i));
    return Number{z.re, ir::select(k == 0, 0, z.im)};
  };
  const Number root = table_root(k);
  return untangled(at(k), at(n_ - k), Number{-root.re, root.im});
}

Number FftSkeleton::load(const Element& element) const {
  const Column column = column_of(element.slot);
  const Value k = column.in_line + columns_ * index(element.base);
  if (form_.tangles()) return oriented(tangled(column, below(k, element.offset)));
  if (form_.reads_half && is_in_second_half(element))
    return {ir::like(scale_, 0), ir::like(scale_, 0)};
  if (form_.has_input_factors) {
    const Value wanted = below(k, element.offset);
    const Value i = ir::minimum(wanted, input_length_ - 1);
    const Value x = input_.load(column.line * input_length_ + i);
    const Number factor = parts_of(input_factors_.load(i));
    const Number z = form_.reads_reals ? scaled(factor, x) : product(parts_of(x), factor);
    const Value is_inside = wanted < input_length_;
    return oriented({ir::select(is_inside, z.re, 0), ir::select(is_inside, z.im, 0)});
  }
  if (form_.folds) {
    const Value place = column.line * n_ + index(element.base);
    const auto at = [&](int offset) {
      return input_at([&](int scale) { return place * scale + offset * scale; });
    };
    const Number early = at(element.offset);
    const Number late = at(element.offset + form_.tile->length);
    const Value sign = ir::select(column.in_line == 0, ir::like(scale_, 1), -1);
    return oriented({ir::fma(late.re, sign, early.re), ir::fma(late.im, sign, early.im)});
  }
  const Value place = column.line * n_ + k;
  const Number z = input_at([&](int scale) { return below(place, element.offset, scale); });
  return form_.is_first ? oriented(z) : z;
}

void FftSkeleton::store(const Element& element, const Number& z) const {
  if (form_.writes_half && is_in_second_half(element)) return;
  const Column column = column_of(element.slot);
  if (!form_.is_last) {
    const bool writes_rows = form_.is_first || form_.has_filter;
    const Value span = writes_rows ? constant(1) : span_;
    const Value k = writes_rows ? constant(0) : column.in_line % span;
    const Value place = (column.overall - k) * index(length_) + k + span * index(element.base);
    return output_.store(place + span * element.offset,
                         joined(form_.is_strided ? scaled(oriented(z), scale_) : z));
  }
  const Number result = scaled(oriented(z), scale_);
  const auto weighted = [&](Value k) {
    return joined(form_.has_output_factors ? product(result, parts_of(output_factors_.load(k)))
                                           : result);
  };
  if (form_.cuts_output) {
    const Value k = below(column.in_line + columns_ * index(element.base), element.offset);
    const Value kept = weighted(ir::minimum(k, output_length_ - 1));
    return builder_.when(k < output_length_,
                         [&] { output_.store(column.line * output_length_ + k, kept); });
  }
  const Value place = column.line * n_ + column.in_line + columns_ * index(element.base);
  if (is_complex(output_.type()))
    return output_.store(below(place, element.offset), joined(result));
  const Value first = below(place, element.offset, 2);
  if (form_.has_aligned_pairs) return output_.store(first, Values{result.re, result.im});
  output_.store(first, result.re);
  output_.store(first + 1, result.im);
}

FftSkeleton::Element FftSkeleton::mirror_of(const Element& element) const {
  const Value r = element.position();
  const Value in_first_column = ir::select(r == 0, 0, length_ - r);
  if (form_.takes_whole_lines()) return {element.slot, in_first_column};
  return {form_.folds ? element.slot : slots_ - 1 - element.slot,
          ir::select(column_of(element.slot).in_line == 0, in_first_column, length_ - 1 - r)};
}

void FftSkeleton::store_untangled(const Element& element, const Number& own,
                                  const Number& mirror) const {
  const Column column = column_of(element.slot);
  const Value k = column.in_line + columns_ * index(element.position());
  const Number other{mirror.re, -mirror.im};
  const Number even = own + other;
  const Number odd = turned(product(own - other, table_root(k)));
  const Number later = even - odd;
  const Value start = column.line * (n_ + 1);
  const auto store_both = [&] {
    output_.store(start + n_ - k, joined(scaled(Number{later.re, -later.im}, scale_)));
    output_.store(start + k, joined(scaled(even + odd, scale_)));
  };
  if (form_.takes_whole_lines()) return store_both();
  // A column that is its own mirror image would give each result twice.
  builder_.when(((column.in_line != 0) & (column.in_line * 2 != columns_)) | (k * 2 <= n_),
                store_both);
}

}  // namespace numweft::gpu
