// conda-forge's Highway takes two functions from libgcc_s, and the first is newer than
// manylinux_2_28 allows. Our copy of Highway is pointed at this library instead.

extern "C" {

double __extendhfdf2(_Float16 x) {
  // The compiler would merge the two conversions into a call to this very function.
  const volatile float widened = x;
  return widened;
}

int __popcountdi2(unsigned long bits) {
  int count = 0;
  for (; bits != 0; bits >>= 1) count += static_cast<int>(bits & 1);
  return count;
}
}
