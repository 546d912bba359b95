// The state of a planner or of counts as a list of byte arrays, for a snapshot.
#pragma once

#include <pybind11/numpy.h>
#include <pybind11/stl.h>

#include <vector>

#include "state/lists.h"

namespace metatgn {

// To be raised with any change to what is stored. A snapshot of another layout is not used.
constexpr int kStateLayout = 1;

using Bytes = pybind11::array_t<uint8_t, pybind11::array::c_style>;

struct Saver {
  pybind11::handle owner;
  pybind11::list arrays;

  template <class T>
  void operator()(Store<T>& store) {
    const auto bytes = store.bytes();
    arrays.append(Bytes(bytes.size(), reinterpret_cast<const uint8_t*>(bytes.data()), owner));
  }
  template <class T>
  void operator()(Lists<T>& lists) {
    {
      const pybind11::gil_scoped_release released;
      lists.compact();
    }
    (*this)(lists.places()), (*this)(lists.items());
  }
};

struct Loader {
  const pybind11::tuple& rooms;
  const std::vector<size_t>& used;
  size_t next = 0;

  template <class T>
  void operator()(Store<T>& store) {
    require(next < rooms.size() && next < used.size() && pybind11::isinstance<Bytes>(rooms[next]),
            store.kDamaged);
    auto room = rooms[next].cast<Bytes>();
    store.adopt(std::as_writable_bytes(std::span(room.mutable_data(), room.size())), used[next]);
    ++next;
  }
  template <class T>
  void operator()(Lists<T>& lists) {
    lists = {};
    (*this)(lists.places()), (*this)(lists.items());
  }
};

// `save` gives views, which the next change outdates. `load` works in the arrays that it is given,
// of which it takes so many bytes as used, and the rest as room to grow.
template <class Stateful>
void bind_state(pybind11::class_<Stateful>& bound) {
  bound.def("save", [](pybind11::object self) {
    Saver saver{self, pybind11::list()};
    self.cast<Stateful&>().state(saver);
    return saver.arrays;
  });
  bound.def(
      "load",
      [](Stateful& self, const pybind11::tuple& rooms, const std::vector<size_t>& used) {
        Loader loader{rooms, used};
        self.state(loader);
      },
      pybind11::keep_alive<1, 2>());
}

}  // namespace metatgn
