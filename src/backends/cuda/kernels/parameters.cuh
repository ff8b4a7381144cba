#pragma once

// Follows a user's source, and tells the host the types of a kernel's parameters.

namespace numweft::parameters {

template <class T>
struct Type {
  static constexpr char kKind = '?';
  static constexpr int kBytes = sizeof(T);
};
template <>
struct Type<void> {
  static constexpr char kKind = '?';
  static constexpr int kBytes = 0;
};

#define NUMWEFT_NUMBER(T, kind)              \
  template <>                                \
  struct Type<T> {                           \
    static constexpr char kKind = kind;      \
    static constexpr int kBytes = sizeof(T); \
  }
NUMWEFT_NUMBER(bool, 'b');
NUMWEFT_NUMBER(signed char, 'i');
NUMWEFT_NUMBER(short, 'i');
NUMWEFT_NUMBER(int, 'i');
NUMWEFT_NUMBER(long, 'i');
NUMWEFT_NUMBER(long long, 'i');
NUMWEFT_NUMBER(unsigned char, 'u');
NUMWEFT_NUMBER(unsigned short, 'u');
NUMWEFT_NUMBER(unsigned, 'u');
NUMWEFT_NUMBER(unsigned long, 'u');
NUMWEFT_NUMBER(unsigned long long, 'u');
NUMWEFT_NUMBER(float, 'f');
NUMWEFT_NUMBER(double, 'f');
#undef NUMWEFT_NUMBER

/// Three words: 'v' for a value, or 'r' or 'w' for a pointer; then the kind and bytes of what it
/// holds.
template <class T, char kUse = 'v'>
struct Parameter {
  __device__ static void write(int*& to) {
    *to++ = kUse;
    *to++ = Type<T>::kKind;
    *to++ = Type<T>::kBytes;
  }
};
template <class T>
struct Parameter<T*> : Parameter<T, 'w'> {};
template <class T>
struct Parameter<const T*> : Parameter<T, 'r'> {};

template <class Function>
struct Of;
template <class... Types>
struct Of<void(Types...)> {
  static_assert(sizeof...(Types) <= 256, "a kernel takes at most 256 arguments");
  __device__ static void write(int* to) {
    *to++ = sizeof...(Types);
    (Parameter<Types>::write(to), ...);
  }
};

}  // namespace numweft::parameters
