// Integer division that rounds down or up. Narrower integers are divided as 32-bit ones.

//: unsigned_quotient
// Padding elements may divide by zero. That is undefined in C++, whereas PTX only leaves the result open.
DEVICE u32 unsigned_quotient(u32 a, u32 b) {
  asm("div.u32 %0, %0, %1;" : "+r"(a) : "r"(b));
  return a;
}
DEVICE u64 unsigned_quotient(u64 a, u64 b) {
  if ((a | b) >> 32 == 0) return unsigned_quotient(u32(a), u32(b));  // which is several times faster
  asm("div.u64 %0, %0, %1;" : "+l"(a) : "l"(b));
  return a;
}

//: is_negative
// NVRTC warns about `a < 0` where T is unsigned.
template <class T> DEVICE bool is_negative(T a) { return a < T(1) && a != T(0); }

//: magnitude_of
template <class Unsigned, class T> DEVICE Unsigned magnitude_of(T a) { return is_negative(a) ? 0 - Unsigned(a) : a; }

//: floor_div
// For positive x and y, floor(-x / y) = ~((x - 1) / y).
template <class T, class Unsigned> DEVICE T floor_div(T a, T b) {
  const bool is_below_zero = a != 0 && is_negative(a ^ b);
  const Unsigned quotient = unsigned_quotient(magnitude_of<Unsigned>(a) - is_below_zero, magnitude_of<Unsigned>(b));
  return is_below_zero ? ~quotient : quotient;
}

//: floor_mod
template <class T, class Unsigned> DEVICE T floor_mod(T a, T b) {
  return T(Unsigned(a) - Unsigned(floor_div<T, Unsigned>(a, b)) * b);
}

//: ceil_div
template <class T, class Unsigned> DEVICE T ceil_div(T a, T b) {
  return T(Unsigned(floor_div<T, Unsigned>(a, b)) + (floor_mod<T, Unsigned>(a, b) != 0));
}

//: floor_div_by_positive
// For a positive constant b. If a is negative, ~a is not, and floor(a / b) = ~(~a / b).
template <class T, class Unsigned> DEVICE T floor_div_by_positive(T a, Unsigned b) {
  const T flip = is_negative(a) ? ~T(0) : T(0);
  return flip ^ T(Unsigned(a ^ flip) / b);
}

//: floor_mod_by_positive
template <class T, class Unsigned> DEVICE T floor_mod_by_positive(T a, Unsigned b) {
  return T(Unsigned(a) - Unsigned(floor_div_by_positive(a, b)) * b);
}

//: ceil_div_by_positive
template <class T, class Unsigned> DEVICE T ceil_div_by_positive(T a, Unsigned b) {
  return floor_div_by_positive(a, b) + (floor_mod_by_positive(a, b) != 0);
}
