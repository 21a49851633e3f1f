// Integer division that rounds down or up. Narrower integers are divided as 32-bit ones.

// Padding elements may divide by zero. That is undefined in C++, whereas PTX only leaves the result open.
#define TRUNCATING_DIVISION(name, T, type, constraint) \
  DEVICE T name(T a, T b) { \
    asm("div." type " %0, %0, %1;" : "+" constraint(a) : constraint(b)); \
    return a; \
  }

TRUNCATING_DIVISION(truncated_quotient, i32, "s32", "r")
TRUNCATING_DIVISION(truncated_quotient, u32, "u32", "r")
TRUNCATING_DIVISION(truncated_quotient, i64, "s64", "l")
TRUNCATING_DIVISION(truncated_quotient, u64, "u64", "l")

template <class T> DEVICE T truncated_remainder(T a, T b) { return T(u64(a) - u64(truncated_quotient(a, b)) * u64(b)); }

// NVRTC warns about `a < 0` where T is unsigned.
template <class T> DEVICE bool is_negative(T a) { return a < T(1) && a != T(0); }

template <class T> DEVICE T floor_div(T a, T b) {
  const T rest = truncated_remainder(a, b);
  return T(u64(truncated_quotient(a, b)) - (rest != 0 && is_negative(rest ^ b)));
}

template <class T> DEVICE T ceil_div(T a, T b) {
  const T rest = truncated_remainder(a, b);
  return T(u64(truncated_quotient(a, b)) + (rest != 0 && !is_negative(rest ^ b)));
}

template <class T> DEVICE T floor_mod(T a, T b) {
  const T rest = truncated_remainder(a, b);
  return rest != 0 && is_negative(rest ^ b) ? rest + b : rest;
}

// For a positive constant b. If a is negative, ~a is not, and floor(a / b) = ~(~a / b).
template <class T, class Unsigned> DEVICE T floor_div_by_positive(T a, Unsigned b) {
  const T flip = is_negative(a) ? ~T(0) : T(0);
  return flip ^ T(Unsigned(a ^ flip) / b);
}

template <class T, class Unsigned> DEVICE T floor_mod_by_positive(T a, Unsigned b) {
  return T(Unsigned(a) - Unsigned(floor_div_by_positive(a, b)) * b);
}

template <class T, class Unsigned> DEVICE T ceil_div_by_positive(T a, Unsigned b) {
  return floor_div_by_positive(a, b) + (floor_mod_by_positive(a, b) != 0);
}
