// Adds some thousands of rows to a table in one launch, with no atomics. The table's rows are dealt
// out to workgroups, a few columns at a time. Every workgroup reads all the keys and notes those
// that it owns. It sorts a window of those at a time, sums each run of equal keys in that order,
// and adds the sums to the table. A key that most of its rows have, such as a padding token, is
// summed apart, with no sort.

#include <algorithm>
#include <bit>

#include "backends/gpu/index/collisions.h"
#include "backends/gpu/sort/sorts.h"
#include "backends/gpu/team.h"

namespace numweft::gpu {
namespace {

/// A team has this many threads, each with a vector of columns, and takes as many sorted rows.
constexpr int kLanes = 4;
constexpr int kTeams = ir::kGroupSize / kLanes;
/// A thread reads this many keys in a turn. It notes which are owned in the low half of a word,
/// whose high half later counts those of all earlier words.
constexpr int kKeysInATurn = 16;
constexpr int kTurn = kKeysInATurn * ir::kGroupSize;
constexpr int kMostTurns = 15;
/// The group of a row that goes nowhere. A group is a row of the table.
constexpr int32_t kNoGroup = IndexTask::kMostGroupsOfFewRows;

class FewRowsKernel {
 public:
  FewRowsKernel(OperandForm keys, OperandForm values, int width, int subgroup)
      : key_form_(keys), value_form_(values), width_(width), subgroup_(subgroup) {}

  ir::Kernel build() {
    copy_start();
    const ir::Variable noted(note_own_keys({}));
    constexpr int kMostCommonKeys = 3;
    builder_.loop(0, zero_ + kMostCommonKeys, 1, [&](Value /*round*/) {
      builder_.when(noted.get() > too_many_, [&] {
        const Value common = checked_group(row_of(noted.get() / 2));
        add_whole_group(common, noted.get());
        noted.set(note_own_keys(common));
      });
    });
    const Value owned = noted.get();
    builder_.loop(0, owned, ir::kGroupSize, [&](Value first) {
      sort_window(first, ir::minimum(owned - first, ir::kGroupSize));
      add_runs();
    });
    return builder_.finish("add_few_rows", /*resident_groups=*/2);
  }

 private:
  Value place_of(Value group) const { return group * length_ + column_; }

  /// Each round of the deal starts at a pseudorandom owner, or keys with a common factor would all
  /// go to a few. `first` is the round's first group.
  static Value rotation_of(Value first) {
    return ir::bitcast(ir::bitcast(first, uint32) * 0x9E3779B1 >> 20, int32);
  }
  Value owns(Value group) const {
    return ((group + rotation_of(group & (0 - owners_))) & (owners_ - 1)) == owner_;
  }
  Value own_group_from(Value first) const {
    return first + ((owner_ - rotation_of(first)) & (owners_ - 1));
  }

  Value checked_group(Value row) const {
    const Value group = keys_.load_displacement(keys_.offset({row}));
    return ir::select(group == IndexTask::kSkip, kNoGroup, ir::cast(group, int32));
  }
  Values terms_of(Value row, Value column) const {
    return values_.load_chunk(values_.offset({row, column}), width_);
  }

  void copy_start() {
    constexpr int kBatch = 4;
    const Value step = owners_ * kTeams;
    builder_.loop(team_ * owners_, copied_groups_, step * kBatch, [&](Value first) {
      Values groups;
      std::vector<Values> rows;
      for (int i = 0; i < kBatch; ++i) {
        groups.push_back(own_group_from(first + step * i));
        const Value read = ir::select(groups[i] < copied_groups_, groups[i], first);
        rows.push_back(start_.load(place_of(read), width_));
      }
      for (int i = 0; i < kBatch; ++i) {
        builder_.when(has_column_ & (groups[i] < copied_groups_),
                      [&] { table_.store(place_of(groups[i]), rows[i]); });
      }
    });
  }

  /// Returns how many keys are owned, of which a `finished` group's are struck out. Their low bits
  /// decide, so a bad key has an owner too, which checks it later.
  Value note_own_keys(std::optional<Value> finished) {
    const ir::Variable count(zero_);
    builder_.loop(0, turns_, 1, [&](Value turn) {
      Value bits = zero_;
      for (int i = 0; i < kKeysInATurn; ++i) {
        const Value row = turn * kTurn + thread_ + i * ir::kGroupSize;
        const Value key = ir::cast(keys_.load(keys_.offset({ir::minimum(row, rows_ - 1)})), int32);
        const Value group = key + (key >> 31 & groups_);
        const Value is_owned = finished ? group != *finished : (row < rows_) & owns(group);
        bits = bits | ir::select(is_owned, ir::like(bits, 1 << i), 0);
      }
      if (finished) bits = bits & notes_.load(thread_ * turns_ + turn);
      notes_.store(thread_ * turns_ + turn, bits | count.get() << kKeysInATurn);
      count.set(count.get() + count_ones(bits));
    });
    const Team::Scan scan =
        Team(builder_, ir::kGroupSize, subgroup_).scan({count.get()}, {zero_}, &add_each);
    builder_.loop(thread_ * turns_, (thread_ + 1) * turns_, 1, [&](Value i) {
      notes_.store(i, notes_.load(i) + (scan.before[0] << kKeysInATurn));
    });
    builder_.buffer_barrier();
    return scan.total[0];
  }

  /// The row that has the owned key of this rank.
  Value row_of(Value rank) {
    const auto earlier_keys = [&](Value i) { return notes_.load(i) >> kKeysInATurn & 0xFFFF; };
    Value thread = zero_;
    for (int step = ir::kGroupSize / 2; step > 0; step /= 2)
      thread = ir::select(earlier_keys((thread + step) * turns_) <= rank, thread + step, thread);
    Value turn = zero_;
    for (int step = (kMostTurns + 1) / 2; step > 0; step /= 2) {
      const Value later = ir::minimum(turn + step, turns_ - 1);
      turn = ir::select(earlier_keys(thread * turns_ + later) <= rank, later, turn);
    }
    const Value bits = notes_.load(thread * turns_ + turn);
    const Value in_word = rank - earlier_keys(thread * turns_ + turn);
    Value bit = zero_;
    for (int step = kKeysInATurn / 2; step > 0; step /= 2)
      bit = ir::select(count_ones(bits & ((1 << (bit + step)) - 1)) <= in_word, bit + step, bit);
    return turn * kTurn + bit * ir::kGroupSize + thread;
  }

  /// Adds up the rows of one group, among the `owned` ones, whose keys this checks. Here a thread
  /// takes all of the workgroup's columns.
  void add_whole_group(Value group, Value owned) {
    constexpr int kBatch = 2;
    // Adding to -0 changes no value.
    const Values nothing(int64_t{kLanes} * width_, -builder_.constant(value_form_.dtype, 0));
    const ir::Variables sums = ir::make_variables(nothing);
    builder_.loop(thread_, owned, kBatch * ir::kGroupSize, [&](Value first) {
      Values rows;
      for (int i = 0; i < kBatch; ++i)
        rows.push_back(row_of(ir::minimum(first + i * ir::kGroupSize, owned - 1)));
      std::vector<Values> terms(kBatch);
      for (int i = 0; i < kBatch; ++i) {
        for (int lane = 0; lane < kLanes; ++lane) {
          const Value column = ir::minimum(first_column_ + lane * width_, length_ - width_);
          std::ranges::copy(terms_of(rows[i], column), std::back_inserter(terms[i]));
        }
      }
      for (Value& row : rows) row = checked_group(row);
      for (int i = 0; i < kBatch; ++i) {
        const Value is_wanted = (first + i * ir::kGroupSize < owned) & (rows[i] == group);
        ir::set(sums, add_each(ir::get(sums), select_each(is_wanted, terms[i], nothing)));
      }
    });
    builder_.barrier();
    const Values totals = Team(builder_, ir::kGroupSize, subgroup_).total(ir::get(sums), &add_each);
    for (int lane = 0; lane < kLanes; ++lane) {
      builder_.when((thread_ == lane) & has_column_ & (group != kNoGroup), [&] {
        const auto own = totals.begin() + int64_t{lane} * width_;
        table_.store(place_of(group),
                     add_each(table_.load(place_of(group), width_), {own, own + width_}));
      });
    }
  }

  /// A stable sort by counting the entries that go before each.
  void sort_window(Value first, Value count) {
    const ir::Memory entries = builder_.shared(int32, ir::kGroupSize);
    const auto look_up = [&] {
      const Value row = row_of(first + thread_);
      return Values{row, checked_group(row)};
    };
    const Values own = builder_.guarded(thread_ < count, look_up, {zero_, zero_ + kNoGroup});
    const Value entry = own[1] * ir::kGroupSize + thread_;
    entries.store(thread_, entry);
    builder_.barrier();
    const ir::Variable rank(ir::select(thread_ < count, 0, thread_));
    const auto compare = [&](Value i) {
      for (const Value other : entries.load(i, 4))
        rank.set(rank.get() + ir::cast(other < entry, int32));
    };
    builder_.loop(0, ir::select(thread_ < count, count, 0), 4, compare, /*unroll=*/4);
    sorted_rows_.store(rank.get(), own[0]);
    sorted_groups_.store(rank.get(), own[1]);
    builder_.barrier();
  }

  /// A run belongs to the team in which it starts. Later teams leave their parts of it as carries.
  void add_runs() {
    const Values groups = sorted_groups_.load(team_ * kLanes, kLanes);
    const Values rows = sorted_rows_.load(team_ * kLanes, kLanes);
    const Value continued =
        ir::select(team_ > 0, sorted_groups_.load(ir::maximum(team_ * kLanes - 1, 0)), -1);
    std::vector<Values> sums;
    std::vector<Values> given;
    for (int i = 0; i < kLanes; ++i) {
      sums.push_back(terms_of(rows[i], column_));
      given.push_back(table_.load(
          place_of(ir::select(groups[i] == kNoGroup, owner_ % groups_, groups[i])), width_));
    }
    Values carry = sums[0];
    for (int i = 1; i < kLanes; ++i) {
      sums[i] = select_each(groups[i] == groups[i - 1], add_each(sums[i - 1], sums[i]), sums[i]);
      carry = select_each(groups[i] == continued, sums[i], carry);
    }
    carries_.store(thread_ * width_, carry);
    builder_.barrier();
    const auto is_own_run = [&](int i) {
      return has_column_ & (groups[i] != continued) & (groups[i] != kNoGroup);
    };
    const ir::Variables last = ir::make_variables(sums.back());
    builder_.when(is_own_run(kLanes - 1), [&] {
      Value end = team_;
      for (int step = kTeams / 2; step > 0; step /= 2) {
        const Value later = ir::minimum(end + step, kTeams - 1);
        end = ir::select(sorted_groups_.load(later * kLanes) <= groups.back(), later, end);
      }
      const auto add_carry = [&](Value thread) {
        ir::set(last, add_each(ir::get(last), carries_.load(thread * width_, width_)));
      };
      builder_.loop(thread_ + kLanes, (end + 1) * kLanes, kLanes, add_carry, /*unroll=*/8);
    });
    sums.back() = ir::get(last);
    for (int i = 0; i < kLanes; ++i) {
      builder_.when(i + 1 < kLanes ? is_own_run(i) & (groups[i] != groups[i + 1]) : is_own_run(i),
                    [&] { table_.store(place_of(groups[i]), add_each(given[i], sums[i])); });
    }
    builder_.buffer_barrier();
  }

  OperandForm key_form_;
  OperandForm value_form_;
  /// The length of a thread's vector.
  int width_;
  int subgroup_;
  KernelBuilder builder_;
  Value rows_ = builder_.scalar(int32);
  Value turns_ = builder_.scalar(int32);
  Value groups_ = builder_.scalar(int32);
  /// None if the table has its starting values already.
  Value copied_groups_ = builder_.scalar(int32);
  Value length_ = builder_.scalar(int32);
  /// How many workgroups share the table's rows. It is a power of two.
  Value owners_ = builder_.scalar(int32);
  /// A workgroup that owns more keys than this looks for a common one.
  Value too_many_ = builder_.scalar(int32);
  /// Which of the owners this is, and which columns it has.
  Values point_ = Unravel(builder_, 2, int32)(builder_.group());
  Operand keys_{builder_, key_form_, Operand::Role::kInput, 1, 0, int32};
  Operand values_{builder_, value_form_, Operand::Role::kInput, 2, 1, int32};
  ir::Memory table_ = builder_.write_buffer(value_form_.dtype);
  ir::Memory start_ = builder_.read_buffer(value_form_.dtype);

  ir::Memory notes_ = builder_.shared(int32, kMostTurns* ir::kGroupSize);
  ir::Memory sorted_rows_ = builder_.shared(int32, ir::kGroupSize);
  ir::Memory sorted_groups_ = builder_.shared(int32, ir::kGroupSize);
  ir::Memory carries_ = builder_.shared(value_form_.dtype, ir::kGroupSize* width_);
  Value zero_ = builder_.constant(int32, 0);
  Value thread_ = builder_.thread();
  Value team_ = thread_ / kLanes;
  Value owner_ = point_[0];
  Value first_column_ = point_[1] * (kLanes * width_);
  Value wanted_column_ = first_column_ + (thread_ & (kLanes - 1)) * width_;
  Value has_column_ = wanted_column_ < length_;
  Value column_ = ir::minimum(wanted_column_, length_ - width_);
};

}  // namespace

bool add_few_rows(GpuBackend& backend, const IndexTask& task) {
  const Access& table = task.operands[IndexTask::kIndexed];
  // Merging dimensions leaves only one if there is a single row, or a single column.
  const bool has_length = table.strides.back() != 0;
  const bool has_rows = task.shape.size() > (has_length ? 1 : 0);
  const int64_t length = has_length ? task.shape.back() : 1;
  const int64_t rows = has_rows ? task.shape[0] : 1;
  const int64_t groups = task.offset_limit / length;
  if (rows > int64_t{kMostTurns} * kTurn || groups > kNoGroup || task.offset_limit >= (1 << 30) ||
      task.shape.size() > (has_length ? 2 : 1) || (has_rows && table.strides[0] != 0) ||
      index_type_for(task.shape, task.operands) != int32)
    return false;
  Access keys = task.operands[IndexTask::kOffsets];
  Access values = task.operands[IndexTask::kDense];
  if (keys.has_rule() ? keys.rule.stride != length || keys.rule.size != groups : has_length)
    return false;
  if (has_length && (table.strides.back() != 1 || keys.strides.back() != 0)) return false;
  keys.rule.stride = 1;
  keys.strides = {has_rows ? keys.strides[0] : 0};
  values.strides = {has_rows ? values.strides[0] : 0, has_length ? values.strides.back() : 0};

  // A large table is copied faster by a launch of its own.
  const bool copies = task.start != nullptr && task.offset_limit <= (1 << 23);
  const auto is_aligned = [](const std::byte* address) {
    return reinterpret_cast<uintptr_t>(address) % kVectorBytes == 0;
  };
  const int widest = kVectorBytes / itemsize(table.dtype);
  const int width = length % widest == 0 && is_aligned(table.address()) &&
                            (!copies || is_aligned(address_of(*task.start)))
                        ? widest
                        : 1;
  const int64_t across = ceil_div(length, kLanes * width);
  const Hardware& hardware = backend.hardware();
  // A workgroup should own half a window. But each reads all the keys, so many keys get few.
  const int64_t wanted = std::max(rows * 2, copies ? groups : 0) / ir::kGroupSize;
  const int64_t most = int64_t{rows <= 2 * kTurn ? 4 : 2} * hardware.processors / across;
  const int64_t owners =
      std::min<int64_t>(std::bit_floor<uint64_t>(std::max<int64_t>(std::min(wanted, most), 1)),
                        power_of_two_above(groups));
  constexpr int64_t kMostOwned = 1024;
  if (rows > kMostOwned * std::min(owners, groups)) return false;

  if (!copies) copy_start(backend, task);
  Arguments arguments;
  for (const int64_t number :
       {rows, ceil_div(rows, kTurn), groups, copies ? groups : 0, length, owners})
    arguments.integer(number);
  arguments.integer(rows / owners * 5 / 4 + ir::kGroupSize * 3 / 2);
  Unravel::pass(arguments, {owners, across}, int32);
  Operand::pass(arguments, keys);
  Operand::pass(arguments, values);
  arguments.buffer(*table.storage, table.offset, table.dtype);
  copies ? arguments.buffer(*task.start)
         : arguments.buffer(*table.storage, table.offset, table.dtype);
  arguments.expect_rounds({ceil_div(rows, owners * ir::kGroupSize), kTeams});
  const OperandForm of_keys = OperandForm::of(keys, 0, 1);
  const OperandForm of_values = OperandForm::of(values, 1, width);
  backend
      .kernel(MemoKey("few rows", of_keys.code(), of_values.code(), width),
              [&] { return FewRowsKernel(of_keys, of_values, width, hardware.subgroup).build(); })
      .launch(owners * across, arguments);
  return true;
}

}  // namespace numweft::gpu
