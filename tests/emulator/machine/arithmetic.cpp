// Scalar instructions. An approximate one gives the correctly rounded result, which its error bound allows.
#include <bit>
#include <cfenv>
#include <cmath>

#include "machine.h"

namespace emulator {

struct Format {
  int exponent_bits, fraction_bits;
  double largest;
  int padding_bits = 0;
};

static Format format_of(Type type) {
  switch (type) {
    case F16: return {5, 10, 65504};
    case BF16: return {8, 7, 0x1.fep127};
    case TF32: return {8, 10, 0x1.ffcp127, 13};
    case E4M3: return {4, 3, 448};
    case E5M2: return {5, 2, 57344};
    default: return {8, 23, 0x1.fffffep127};
  }
}

int size_of(Type type) {
  static const int BYTES[] = {1, 2, 4, 8, 1, 2, 4, 8, 2, 2, 4, 4, 8, 1, 1};
  return BYTES[type];
}

bool is_float(Type type) { return type >= F16; }

static bool is_signed(Type type) { return type >= S8 && type <= S64; }

u64 extended(Type type, u64 bits) {
  const int unused = 64 - 8 * size_of(type);
  return is_signed(type) ? i64(bits << unused) >> unused : bits << unused >> unused;
}

static double power_of_two(int exponent) { return std::bit_cast<double>(u64(exponent + 1023) << 52); }

double float_value(Type type, u64 bits) {
  if (type == F64) return std::bit_cast<double>(bits);
  if (type == F32) return std::bit_cast<float>(u32(bits));
  const auto [exponent_bits, fraction_bits, largest, padding_bits] = format_of(type);
  bits >>= padding_bits;
  const int fraction = bits & ((1 << fraction_bits) - 1), field = bits >> fraction_bits & ((1 << exponent_bits) - 1);
  const int exponent = std::max(field, 1) - ((1 << (exponent_bits - 1)) - 1);
  double magnitude = (fraction | (field != 0) << fraction_bits) * power_of_two(exponent - fraction_bits);
  if (magnitude > largest) magnitude = fraction ? NAN : INFINITY;
  return bits >> (exponent_bits + fraction_bits) & 1 ? -magnitude : magnitude;
}

u64 float_bits(Type type, double value, Rounding rounding, bool saturate) {
  if (type == F64) return std::bit_cast<u64>(value);
  if (type == F32 && rounding == RN && value == value) return std::bit_cast<u32>(float(value));
  const auto [exponent_bits, fraction_bits, largest, padding_bits] = format_of(type);
  const int magnitude_bits = exponent_bits + fraction_bits, least_exponent = 2 - (1 << (exponent_bits - 1));
  if (value != value) return ((1ull << magnitude_bits) - 1) << padding_bits;
  const bool negative = std::signbit(value), outwards = rounding == (negative ? RM : RP);
  const bool inwards = rounding != RN && rounding != RNA && !outwards;
  double magnitude = std::fabs(value);
  if (saturate || (inwards && magnitude != INFINITY)) magnitude = std::min(magnitude, largest);
  u64 code = ((1ull << exponent_bits) - 1) << fraction_bits;  // infinity
  if (magnitude < 2 * largest) {
    const int exponent = std::max(int(std::bit_cast<u64>(magnitude) >> 52) - 1023, least_exponent);
    const double ulps = magnitude * power_of_two(fraction_bits - exponent);
    const u64 whole = outwards ? std::ceil(ulps) : inwards ? ulps : rounding == RN ? std::rint(ulps) : std::round(ulps);
    const u64 finite = (u64(exponent - least_exponent) << fraction_bits) + whole;
    code = saturate ? finite : std::min(finite, code);
  }
  return (u64(negative) << magnitude_bits | code) << padding_bits;
}

template <class Compute> static double in_mode(Rounding rounding, Compute compute) {
  if (rounding == RN) return compute();
  std::fesetround(rounding == RZ ? FE_TOWARDZERO : rounding == RM ? FE_DOWNWARD : FE_UPWARD);
  const volatile double result = compute();
  std::fesetround(FE_TONEAREST);
  return result;
}

// A double that can be rounded again to a narrower type without the error of rounding twice.
template <class Compute> static double rounded_to_odd(Compute compute) {
  const double down = in_mode(RM, compute), up = in_mode(RP, compute);
  return std::bit_cast<u64>(down) & 1 ? down : up;
}

[[gnu::noipa]] static double float_result(Operation operation, double a, double b, double c) {
  const bool a_is_less = a < b || (a == b && std::signbit(a));
  switch (operation) {
    case ADD: return a + b;
    case SUB: return a - b;
    case MUL: return a * b;
    case FMA: return std::fma(a, b, c);
    case DIV: return a / b;
    case SQRT: return std::sqrt(a);
    case RSQRT: return 1 / std::sqrt(a);
    case RCP: return 1 / a;
    case EX2: return std::exp2(a);
    case LG2: return std::log2(a);
    case TANH: return std::tanh(a);
    case NEG: return -a;
    case ABS: return std::fabs(a);
    case MIN: return b != b || a_is_less ? a : b;
    case MAX: return a != a || a_is_less ? b : a;
    case MIN_NAN: return a != a || a_is_less ? a : b;
    case MAX_NAN: return b != b || a_is_less ? b : a;
    default: fail("this operation takes no floats");
  }
}

static u64 float_operation(Operation operation, Type type, Rounding rounding, bool flush, u64 a, u64 b, u64 c) {
  const auto flushed = [&](u64 bits) -> u64 {
    // Only approximations flush doubles, and they read and write just the upper word.
    if (flush && type == F64) return bits & (bits & 0x7ffull << 52 ? ~0ull << 32 : 1ull << 63);
    const bool subnormal = flush && std::fabs(float_value(type, bits)) < (type == F16 ? 0x1p-14 : 0x1p-126);
    return subnormal ? bits & 1ull << (8 * size_of(type) - 1) : bits;
  };
  const double x = float_value(type, flushed(a)), y = float_value(type, flushed(b)), z = float_value(type, flushed(c));
  const auto result = [&] { return float_result(operation, x, y, z); };
  // A double has bits enough that only a fused sum can suffer from rounding to nearest twice.
  const bool fused = operation == FMA && rounding == RN && type != F64;
  return flushed(float_bits(type, fused ? rounded_to_odd(result) : in_mode(rounding, result), rounding));
}

static u64 integer_operation(Operation operation, Type type, u64 a, u64 b, u64 c) {
  const u32 shift = b;
  a = extended(type, a), b = extended(type, b);
  using Wide = __int128;
  const Wide x = is_signed(type) ? Wide(i64(a)) : Wide(a), y = is_signed(type) ? Wide(i64(b)) : Wide(b);
  switch (operation) {
    case ADD: return a + b;
    case SUB: return a - b;
    case MUL: return a * b;
    case FMA: return a * b + c;
    case DIV: return b ? x / y : -1;
    case REM: return b ? x % y : -1;
    case NEG: return -a;
    case ABS: return x < 0 ? -a : a;
    case MIN: return std::min(x, y);
    case MAX: return std::max(x, y);
    case AND: return a & b;
    case OR: return a | b;
    case XOR: return a ^ b;
    case NOT: return ~a;
    case SHL: return shift < 64 ? a << shift : 0;
    case SHR: return x >> std::min(shift, 64u);
    case EXCH: return b;
    case CAS: return a == b ? c : a;
    case INC: return a >= b ? 0 : a + 1;
    case DEC: return a == 0 || a > b ? b : a - 1;
    default: fail("this operation takes no integers");
  }
}

u64 compute(Operation operation, Type type, int lanes, Rounding rounding, bool flush, u64 a, u64 b, u64 c) {
  if (!is_float(type)) return extended(type, integer_operation(operation, type, a, b, c));
  u64 result = 0;
  for (int shift = 0; shift < 16 * lanes; shift += 16)
    result |= extended(type, float_operation(operation, type, rounding, flush, a >> shift, b >> shift, c >> shift))
              << shift;
  return result;
}

u64 convert(Type to, Type from, Rounding rounding, bool saturate, u64 bits) {
  if (is_float(from)) return float_bits(to, float_value(from, bits), rounding, saturate);
  const volatile u64 integer = extended(from, bits);
  if (!is_float(to)) return extended(to, integer);
  const auto value = [&] { return is_signed(from) ? double(i64(integer)) : integer ? double(integer) : 0.0; };
  return float_bits(to, to == F64 ? in_mode(rounding, value) : rounded_to_odd(value), rounding, saturate);
}

u64 permute_bytes(u32 a, u32 b, u32 selectors) {
  u32 result = 0;
  for (int i = 0; i < 4; i++, selectors >>= 4) {
    const u8 byte = (u64(b) << 32 | a) >> 8 * (selectors & 7);
    result |= u32(selectors & 8 ? (byte >> 7) * 0xff : byte) << 8 * i;
  }
  return result;
}

}  // namespace emulator
