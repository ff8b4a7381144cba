// Flattening a tree, and building it again. Lists, tuples and dicts with string keys are opened
// here, and any other container by the package (_structures.py, which explains the nodes).

#include "trees.h"

#include <nanobind/stl/tuple.h>

#include "define.h"

namespace numweft::python {
namespace {

using List = nb::typed<nb::list, nb::any>;

struct Flattener {
  void walk(nb::handle tree) {
    if (Py_EnterRecursiveCall(" in a tree") != 0) throw nb::python_error();
    struct Leave {
      ~Leave() { Py_LeaveRecursiveCall(); }
    } const leave;
    const nb::object children =
        !is_leaf.is_none() && nb::bool_(is_leaf(tree)) ? nb::none() : add_node(tree);
    if (children.is_none()) {
      leaves.append(tree);
      return nodes.append(nb::none());
    }
    for (const nb::handle child : children) walk(child);
  }

  /// Gives its children, or None for a leaf.
  nb::object add_node(nb::handle tree) {
    PyObject* const pointer = tree.ptr();
    if (as_tensor(tree) != nullptr || PyFloat_CheckExact(pointer) || PyLong_CheckExact(pointer))
      return nb::none();
    if (PyList_CheckExact(pointer) || PyTuple_CheckExact(pointer)) {
      nb::tuple items(tree);
      add(tree, nb::int_(items.size()), nb::tuple(), nb::none());
      return items;
    }
    if (PyDict_CheckExact(pointer)) {
      nb::list keys = nb::borrow<nb::dict>(tree).keys();
      bool are_strings = true;
      for (const nb::handle key : keys)
        are_strings = are_strings && PyUnicode_CheckExact(key.ptr());
      if (are_strings) {
        const nb::tuple order(keys);
        keys.sort();
        add(tree, nb::tuple(keys), nb::tuple(), order);
        nb::list values;
        for (const nb::handle key : keys) values.append(tree[key]);
        return values;
      }
    }
    const nb::object opened = open(tree);
    if (opened.is_none()) return nb::none();
    add(tree, opened[0], opened[2], opened[3]);
    return opened[1];
  }

  void add(nb::handle tree, nb::handle keys, nb::handle shared, nb::handle builder) {
    nodes.append(nb::make_tuple(tree.type(), keys, shared));
    builders.append(builder);
  }

  nb::handle is_leaf;
  nb::handle open;
  List leaves{};
  List nodes{};
  List builders{};
};

struct Unflattener {
  nb::object build() {
    const nb::handle node = nodes[next_node++];
    if (node.is_none()) return leaves[next_leaf++];
    const nb::handle builder = builders[next_builder++];
    const nb::handle keys = PyTuple_GetItem(node.ptr(), 1);
    const size_t count = PyLong_CheckExact(keys.ptr()) ? nb::cast<size_t>(keys) : nb::len(keys);
    nb::list children;
    for (size_t i = 0; i < count; ++i) children.append(build());
    if (builder.is_none()) return nb::handle(PyTuple_GetItem(node.ptr(), 0))(children);
    if (!PyTuple_CheckExact(builder.ptr())) return builder(children);
    nb::dict made;
    for (const nb::handle key : builder) made[key] = nb::none();
    for (size_t i = 0; i < count; ++i)
      made[PyTuple_GetItem(keys.ptr(), static_cast<Py_ssize_t>(i))] = children[i];
    return made;
  }

  const List& nodes;
  const List& builders;
  const List& leaves;
  size_t next_node = 0;
  size_t next_builder = 0;
  size_t next_leaf = 0;
};

}  // namespace

void bind_trees(nb::module_& scope) {
  scope.def(
      "flatten",
      [](nb::handle tree, nb::handle is_leaf, nb::handle open) {
        Flattener flattener{is_leaf, open};
        flattener.walk(tree);
        return std::tuple(flattener.leaves, flattener.nodes, flattener.builders);
      },
      "tree"_a.none(), "is_leaf"_a.none(), "open"_a);
  scope.def("unflatten", [](const List& nodes, const List& builders, const List& leaves) {
    return nb::borrow<nb::any>(Unflattener{nodes, builders, leaves}.build());
  });
}

}  // namespace numweft::python
