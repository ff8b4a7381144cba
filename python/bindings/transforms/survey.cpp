// A survey walks the state that a Python function can see: its arguments, their attributes, and the
// variables that its code names. It gives a key, which is equal for two calls only if the function
// would do the same in both, and the arrays and mutable objects that it met. The package decides
// what to follow in each kind of object (_compilation/_rules.py). The walk, and the replay that it
// leads to, are here for their speed.

#include "survey.h"

#include <bit>
#include <unordered_map>

#include "define.h"

namespace numweft::python {
namespace {

/// The same bits as `Follow` in _rules.py, which explains them.
enum Follow : uint8_t {
  kIdentity = 1,
  kValue = 2,
  kItems = 4,
  kPairs = 8,
  kAttributes = 16,
  kEveryAttribute = 32,
  kClass = 64,
  kReadOnly = 128,
};

/// Starts an entry of the key. No object has such an address.
enum class Tag : uint8_t { kAbsent, kSeenBefore, kEnd, kFloat };

/// What holds a value, which decides how an array there reaches the plan.
enum class Holder : uint8_t {
  /// The arguments, or plain containers in them. The array is an argument of the plan.
  kArguments,
  /// A variable, attribute or container. The plan may capture the array or take it as an argument.
  kMutable,
  /// Something that cannot be given another array, such as a `partial`. The plan captures it.
  kFrozen,
};

/// A `Rule` of _rules.py.
struct Rule {
  explicit Rule(nb::handle rule)
      : follow(nb::cast<int>(nb::borrow<nb::tuple>(rule)[0])),
        members(nb::borrow<nb::tuple>(rule)[1]),
        skipped_cells(nb::borrow<nb::tuple>(rule)[2]) {}

  int follow;
  nb::tuple members;
  nb::tuple skipped_cells;
};

/// Python objects that every survey needs. They live until the process ends.
struct Constants {
  nb::handle rules = PyUnicode_InternFromString("rules");
  nb::handle names = PyUnicode_InternFromString("names");
  nb::handle is_specialised = PyUnicode_InternFromString("is_specialised");
  nb::handle code = PyUnicode_InternFromString("__code__");
  nb::handle globals = PyUnicode_InternFromString("__globals__");
  nb::handle closure = PyUnicode_InternFromString("__closure__");
  nb::handle defaults = PyUnicode_InternFromString("__defaults__");
  nb::handle keyword_defaults = PyUnicode_InternFromString("__kwdefaults__");
  nb::handle any_name = PyUnicode_InternFromString("*");
  nb::handle function_type =
      nb::object(nb::module_::import_("types").attr("FunctionType")).release();
};

const Constants& constants() {
  static const Constants kConstants;
  return kConstants;
}

using detail::PlanCache;
using List = nb::typed<nb::list, nb::any>;

class Survey {
 public:
  Survey(nb::handle function, const nb::tuple& args, const nb::dict& kwargs, nb::handle book)
      : book_(book), rules_(book.attr(constants().rules)), names_(book.attr(constants().names)) {
    words_.reserve(kUsualWords);
    for (const nb::handle argument : args) visit_argument(argument);
    add(Tag::kEnd);
    for (const auto [name, argument] : kwargs) {
      visit(name, Holder::kFrozen);
      visit_argument(argument);
    }
    add(Tag::kEnd);
    visit(function, Holder::kMutable);
  }

  nb::object key() const {
    nb::list parts;
    parts.extend(values_);
    parts.append(nb::bytes(words_.data(), words_.size() * sizeof(uint64_t)));
    return nb::tuple(parts);
  }

  /// As `plan_arguments`, without the Python objects.
  std::optional<Tensors> plan_tensors(const List& captured) const {
    const std::optional<List> found = plan_arguments(captured);
    if (!found) return std::nullopt;
    Tensors tensors;
    tensors.reserve(found->size());
    for (const nb::handle array : *found) tensors.push_back(*as_tensor(array));
    return tensors;
  }

  /// `captured` has, for each array, a weak reference to the one that the plans captured, or None.
  /// Gives the arrays with None, or nothing if another array stands in place of a captured one.
  std::optional<List> plan_arguments(const List& captured) const {
    List arguments;
    for (size_t i = 0; i < arrays.size(); ++i) {
      const nb::handle reference = captured[i];
      const nb::handle array = objects[arrays[i]];
      if (reference.is_none()) {
        arguments.append(array);
      } else if (!reference().is(array)) {
        return std::nullopt;
      }
    }
    return arguments;
  }

  /// The arguments that are floats. Unless the book says so, their values are not in the key.
  std::vector<double> floats;
  /// Everything but values and tuples, in the order in which it was met. The lists below are
  /// positions in this one.
  List objects;
  std::vector<size_t> arrays;
  /// The arrays and plain containers that the arguments hold.
  std::vector<size_t> in_arguments;
  /// What was met more than once.
  std::vector<size_t> shared;
  /// The objects whose addresses are in the key.
  List identities;

 private:
  friend class LastCall;
  static constexpr size_t kUsualWords = 64;

  void visit_argument(nb::handle argument) {
    if (!PyFloat_CheckExact(argument.ptr())) return visit(argument, Holder::kArguments);
    const nb::int_ number(floats.size());
    floats.push_back(PyFloat_AsDouble(argument.ptr()));
    book_.attr(constants().is_specialised)(number).is(Py_True) ? visit(argument, Holder::kArguments)
                                                               : add(Tag::kFloat);
  }

  void add(uint64_t word) { words_.push_back(word); }
  void add(Tag tag) { add(static_cast<uint64_t>(tag)); }
  void add_address(nb::handle object) { add(reinterpret_cast<uintptr_t>(object.ptr())); }
  void add_identity(nb::handle object) {
    add_address(object);
    identities.append(object);
  }

  /// Numbers the object if it is new, and otherwise adds its number to the key.
  bool is_new(nb::handle object, Holder holder) {
    const auto [entry, is_first] = positions_.emplace(object.ptr(), positions_.size());
    if (is_first) {
      objects.append(object);
      if (holder == Holder::kArguments) in_arguments.push_back(entry->second);
      add(holder == Holder::kArguments ? 1 : 0);
    } else {
      shared.push_back(entry->second);
      add(Tag::kSeenBefore);
      add(entry->second + 2);
    }
    return is_first;
  }

  /// The book keeps a rule for instances under their class's address, and a rule for one class,
  /// module or code object under the negative of its own.
  Rule rule_for(nb::handle object, nb::handle subject, int sign) {
    const nb::int_ address(sign * reinterpret_cast<intptr_t>(subject.ptr()));
    PyObject* const known = PyDict_GetItem(rules_.ptr(), address.ptr());
    return Rule(known != nullptr ? nb::borrow(known) : book_.attr("rule_for")(object));
  }

  void visit(nb::handle object, Holder holder) {
    PyObject* const pointer = object.ptr();
    if (pointer == nullptr) return add(Tag::kAbsent);
    if (object.is_none() || PyBool_Check(pointer)) return add_address(object);
    add_address(object.type());
    if (PyFloat_CheckExact(pointer)) return add(std::bit_cast<uint64_t>(PyFloat_AsDouble(pointer)));
    if (PyLong_CheckExact(pointer) || PyUnicode_CheckExact(pointer)) return values_.append(object);
    if (const Tensor* const array = as_tensor(object)) return visit_array(object, *array, holder);

    if (Py_EnterRecursiveCall(" in the state of a compiled function") != 0)
      throw nb::python_error();
    struct Leave {
      ~Leave() { Py_LeaveRecursiveCall(); }
    } const leave;
    const Holder inner = holder == Holder::kArguments ? holder : Holder::kMutable;
    if (PyTuple_CheckExact(pointer)) {
      visit_items(object, holder);
    } else if (PyList_CheckExact(pointer)) {
      if (is_new(object, holder)) visit_items(object, inner);
    } else if (PyDict_CheckExact(pointer)) {
      if (is_new(object, holder)) visit_pairs(nb::borrow<nb::dict>(object), inner);
    } else if (object.type().is(constants().function_type)) {
      if (is_new(object, Holder::kMutable)) visit_function(object);
    } else {
      const bool is_singular = PyType_Check(pointer) || PyModule_Check(pointer);
      visit_object(object,
                   is_singular ? rule_for(object, object, -1) : rule_for(object, object.type(), 1),
                   holder);
    }
  }

  void visit_array(nb::handle object, const Tensor& array, Holder holder) {
    if (is_new(object, holder)) arrays.push_back(positions_.size() - 1);
    // A parameter is captured, since a plan's arguments cannot have gradients.
    if (holder == Holder::kFrozen || (holder == Holder::kMutable && array.requires_grad()))
      add_identity(object);
    add(Tag::kEnd);
  }

  void visit_items(nb::handle container, Holder holder) {
    for (const nb::handle item : container) visit(item, holder);
    add(Tag::kEnd);
  }

  void visit_pairs(const nb::dict& pairs, Holder holder) {
    for (const auto [name, value] : pairs) {
      visit(name, Holder::kFrozen);
      visit(value, holder);
    }
    add(Tag::kEnd);
  }

  void visit_attributes(nb::handle object, bool are_all_wanted) {
    const auto attributes = nb::steal<nb::dict>(PyObject_GenericGetDict(object.ptr(), nullptr));
    if (!attributes.is_valid()) throw nb::python_error();
    for (const auto [name, value] : attributes) {
      if (!are_all_wanted && !names_.contains(name)) continue;
      values_.append(name);
      visit(value, Holder::kMutable);
    }
    add(Tag::kEnd);
  }

  void visit_function(nb::handle function) {
    const nb::object code = function.attr(constants().code);
    const Rule rule = rule_for(function, code, -1);
    add_address(code);
    if (!rule.members.empty()) {
      const nb::object globals = function.attr(constants().globals);
      for (const nb::handle name : rule.members)
        visit(PyDict_GetItem(globals.ptr(), name.ptr()), Holder::kMutable);
    }
    if (const nb::object cells = function.attr(constants().closure); !cells.is_none()) {
      for (size_t i = 0; i < rule.skipped_cells.size(); ++i) {
        if (!rule.skipped_cells[i].is(Py_True)) visit(cells[i], Holder::kMutable);
      }
    }
    visit(function.attr(constants().defaults), Holder::kFrozen);
    visit(function.attr(constants().keyword_defaults), Holder::kMutable);
    if ((rule.follow & kAttributes) != 0) visit_attributes(function, false);
  }

  void visit_object(nb::handle object, const Rule& rule, Holder holder) {
    const auto follows = [&](Follow what) { return (rule.follow & what) != 0; };
    if (follows(kValue)) {
      // The members of a number tell apart what == does not, such as 0.0 and -0.0.
      if (!rule.members.empty()) return values_.append(object.attr(rule.members[0])());
      return values_.append(object);
    }
    const bool is_tuple = PyTuple_Check(object.ptr());
    const bool is_container = (follows(kItems) || follows(kPairs)) && !follows(kClass);
    if (!is_tuple && !is_new(object, is_container ? holder : Holder::kMutable)) return;
    if (follows(kIdentity)) {
      // A NumPy array among the arguments is refused, as it is not hashable.
      if (holder == Holder::kArguments && rule.follow == kIdentity) nb::hash(object);
      add_identity(object);
    }
    const Holder inner = follows(kReadOnly)                         ? Holder::kFrozen
                         : is_tuple || holder == Holder::kArguments ? holder
                                                                    : Holder::kMutable;
    if (follows(kItems)) visit_items(object, inner);
    if (follows(kPairs)) {
      for (const nb::handle pair : object.attr("items")()) {
        visit(pair[0], Holder::kFrozen);
        visit(pair[1], inner);
      }
      add(Tag::kEnd);
    }
    for (const nb::handle name : rule.members) {
      const nb::object member = nb::steal(PyObject_GetAttr(object.ptr(), name.ptr()));
      // An empty slot or cell raises.
      if (!member.is_valid()) PyErr_Clear();
      visit(member, follows(kReadOnly) ? Holder::kFrozen : Holder::kMutable);
    }
    if (follows(kAttributes))
      visit_attributes(object, follows(kEveryAttribute) || (follows(kClass) && is_reflective()));
    if (follows(kClass)) visit(object.type(), Holder::kMutable);
  }

  /// Whether some code reads attributes by names that it computes.
  bool is_reflective() const { return names_.contains(constants().any_name); }

  nb::handle book_;
  nb::dict rules_;
  nb::set names_;
  std::vector<uint64_t> words_;
  nb::list values_;
  std::unordered_map<PyObject*, size_t> positions_;
};

/// The float arguments of the call whose plan this thread is running.
thread_local const std::vector<double>* current_floats = nullptr;

/// `body` must outlive it.
PlanCache::Body traced_body(nb::handle body) {
  return [body](const Tensors& symbols) {
    const nb::gil_scoped_acquire acquired;
    auto [arrays, rest] = nb::cast<std::pair<Tensors, nb::any>>(body(symbols));
    return PlanCache::Results{std::move(arrays), kept_alive(std::move(rest))};
  };
}

/// Runs the plan, and does what the function does besides. Gives the function's result.
std::optional<nb::object> replay(const PlanCache& plans, const PlanCache::Body& body,
                                 const Tensors& arguments, const Survey& survey,
                                 std::string& obstacle) {
  struct Restore {
    const std::vector<double>* outer;
    ~Restore() { current_floats = outer; }
  } const restore{std::exchange(current_floats, &survey.floats)};
  auto results = without_gil([&] { return plans.replay(body, arguments, obstacle); });
  if (!results) return std::nullopt;
  // An `Outcome` of _effects.py.
  const nb::handle outcome(static_cast<PyObject*>(const_cast<void*>(results->rest.get())));
  if (PyTuple_GetItem(outcome.ptr(), 0) == Py_True) return nb::cast(std::move(results->arrays[0]));
  return outcome.attr("enact")(std::move(results->arrays), survey.objects);
}

/// Most calls of a compiled function are like the one before. This replays such a call without
/// running any Python.
class LastCall {
 public:
  void remember(const Survey& survey, const PlanCache& plans, const List& captured) {
    known_ = std::make_shared<const Known>(survey.words_, survey.values_, plans, captured);
  }
  void forget() { known_ = nullptr; }

  /// The function's result, or NotImplemented if this call is another matter.
  nb::object repeat(nb::handle function, const nb::tuple& args, const nb::dict& kwargs,
                    nb::handle book) const {
    const std::shared_ptr<const Known> known = known_;
    if (!known || PlanCache::is_tracing()) return nb::not_implemented();
    std::optional<Survey> taken;
    try {
      taken.emplace(function, args, kwargs, book);
    } catch (const nb::python_error& error) {
      // The package takes the survey again, and explains these.
      if (!error.matches(PyExc_TypeError) && !error.matches(PyExc_RecursionError)) throw;
      return nb::not_implemented();
    }
    const Survey& survey = *taken;
    if (survey.words_ != known->words ||
        PyObject_RichCompareBool(survey.values_.ptr(), known->values.ptr(), Py_EQ) != 1) {
      PyErr_Clear();
      return nb::not_implemented();
    }
    const std::optional<Tensors> arguments = survey.plan_tensors(known->captured);
    std::string obstacle;
    std::optional<nb::object> result =
        arguments ? replay(known->plans, {}, *arguments, survey, obstacle) : std::nullopt;
    return result ? *std::move(result) : nb::not_implemented();
  }

 private:
  struct Known {
    std::vector<uint64_t> words;
    nb::list values;
    PlanCache plans;
    List captured;
  };
  std::shared_ptr<const Known> known_;
};

}  // namespace

void bind_survey(nb::module_& scope) {
  // Made now, since an import may let go of the GIL, and a second thread would then deadlock.
  constants();
  nb::class_<Survey>(scope, "Survey")
      .def(nb::init<nb::handle, nb::typed<nb::tuple, nb::any, nb::ellipsis>,
                    nb::typed<nb::dict, nb::str, nb::any>, nb::handle>())
      .def("plan_arguments", &Survey::plan_arguments)
      .def_prop_ro("key", &Survey::key)
      .def_ro("floats", &Survey::floats)
      .def_ro("objects", &Survey::objects)
      .def_ro("arrays", &Survey::arrays)
      .def_ro("in_arguments", &Survey::in_arguments)
      .def_ro("shared", &Survey::shared)
      .def_ro("identities", &Survey::identities);
  // It gives the function's result and "", or else None and the obstacle.
  const auto replay_or_refuse = [](const PlanCache& plans, nb::handle body,
                                   const Tensors& arguments, const Survey& survey) {
    std::string obstacle;
    std::optional<nb::object> result =
        replay(plans, traced_body(body), arguments, survey, obstacle);
    return std::pair(nb::borrow<nb::any>(result ? *result : nb::none()), obstacle);
  };
  nb::class_<PlanCache>(scope, "PlanCache", nb::is_weak_referenceable())
      .def(nb::init<>())
      .def("replay", replay_or_refuse)
      .def("describe",
           [](const PlanCache& plans, nb::handle body, const Tensors& arguments,
              const Survey& /*survey*/) {
             return without_gil([&] { return plans.describe(traced_body(body), arguments); });
           })
      .def("cause_of_last_trace", &PlanCache::cause_of_last_trace)
      .def("clear", &PlanCache::clear, nb::call_guard<nb::gil_scoped_release>());
  nb::class_<LastCall>(scope, "LastCall")
      .def(nb::init<>())
      .def("remember", &LastCall::remember)
      .def("forget", &LastCall::forget)
      .def("repeat", [](const LastCall& self, nb::handle function, nb::handle args,
                        nb::handle kwargs, nb::handle book) {
        return nb::borrow<nb::any>(
            self.repeat(function, nb::borrow<nb::tuple>(args), nb::borrow<nb::dict>(kwargs), book));
      });
  scope.def("current_floats", [] { return *current_floats; });
}

}  // namespace numweft::python
