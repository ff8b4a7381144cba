#include "define.h"

namespace numweft::python {

void bind_profile(nb::module_& module) {
  const nb::call_guard<nb::gil_scoped_release> released;
  nb::class_<Event>(module, "Event",
                    "The end of the work that this thread's stream has when it is made.")
      .def(
          "__init__",
          [](Event* self, Argument<MaybeDevice> given) {
            const MaybeDevice device = given.get("Event");
            new (self) Event(without_gil([&] { return Event(or_default(device)); }));
          },
          optional("device"))
      .def_prop_ro("device", &Event::device, "The device that it belongs to.")
      .def("synchronize", &Event::synchronize, released, "Waits until the device has reached it.")
      .def("seconds_since", &Event::seconds_since, "earlier"_a, released,
           "The device's time between the two. It waits for both.");

  nb::class_<ProfileRow>(module, "ProfileRow", "The calls of one kernel on one device.")
      .def_ro("name", &ProfileRow::name, "The operation, or those that were fused.")
      .def_ro("device", &ProfileRow::device, "Where the kernel ran.")
      .def_ro("calls", &ProfileRow::calls, "How many there were.")
      .def_ro("launches", &ProfileRow::launches, "The kernels that they launched on a GPU.")
      .def_ro("seconds", &ProfileRow::seconds, "Their time together.")
      .def_ro("bytes", &ProfileRow::bytes, "What the calls read and wrote, as estimated.")
      .def_ro("flops", &ProfileRow::flops, "Their arithmetic, for products.");
  nb::class_<Profile>(module, "Profile",
                      "What `profile` gives. It stops at the end of `with`, or when it is read.")
      .def("stop", &Profile::stop, "Ends it, as leaving `with` does.")
      .def("rows", &Profile::rows, released, "The dearest first.")
      .def("table", &Profile::table, released, "Each kernel's calls, time, and GB/s or TFLOPS.")
      .def("__str__", &Profile::table, released)
      .def(
          "save_trace",
          [](Profile& self, Argument<Path> given) {
            const Path path = given.get("save_trace");
            without_gil([&] { self.save_trace(path.text); });
          },
          "path"_a, "Writes the JSON that chrome://tracing and Perfetto open.")
      .def("__enter__",
           [](nb::pointer_and_handle<Profile> self) {
             return nb::borrow<nb::typed<nb::object, Profile>>(self.h);
           })
      .def("__exit__", [](Profile& self, const nb::args& /*error*/) { self.stop(); });
  module.def("profile", profile, "Starts timing every operation, of every thread.");
}

}  // namespace numweft::python
