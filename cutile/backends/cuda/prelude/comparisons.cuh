// Comparisons of floats, which NVVM cannot see into. NVRTC 13.0 takes a select on one for a minimum or a maximum, and
// then simplifies chains of those as if there were no NaN. ptxas turns the integer back into a predicate.

//: no_bits
// ptxas cannot know what constant memory holds, so it learns nothing about a constant that is mixed with this.
__constant__ u32 no_bits = 0;

//: hidden
// ptxas 13.0 has such rules of its own: it takes a clamp between 0 and 1 for a saturation, and max(|x|, -1) for |x|.
DEVICE float hidden(float constant) { return bit_cast<float>(bit_cast<u32>(constant) ^ no_bits); }
DEVICE double hidden(double constant) { return bit_cast<double>(bit_cast<u64>(constant) ^ u64(no_bits) << 32); }

//: FLOAT_COMPARISON
#define FLOAT_COMPARISON(name, relation) \
  DEVICE bool name(float a, float b) { \
    u32 holds; \
    asm("{ .reg .pred p; setp." relation ".f32 p, %1, %2; selp.u32 %0, 1, 0, p; }" : "=r"(holds) : "f"(a), "f"(b)); \
    return holds; \
  } \
  DEVICE bool name(double a, double b) { \
    u32 holds; \
    asm("{ .reg .pred p; setp." relation ".f64 p, %1, %2; selp.u32 %0, 1, 0, p; }" : "=r"(holds) : "d"(a), "d"(b)); \
    return holds; \
  }

//: float_eq
FLOAT_COMPARISON(float_eq, "eq")
//: float_ne
FLOAT_COMPARISON(float_ne, "neu")
//: float_lt
FLOAT_COMPARISON(float_lt, "lt")
//: float_le
FLOAT_COMPARISON(float_le, "le")
//: float_gt
FLOAT_COMPARISON(float_gt, "gt")
//: float_ge
FLOAT_COMPARISON(float_ge, "ge")

//: INT_COMPARISON
// For integers that may be extrema. ptxas 13.0 fuses `setp.eq` with those wrongly, but leaves `setp.ne` alone.
#define INT_COMPARISON_OF(type, suffix, constraint, name, relation, results) \
  DEVICE bool name(type a, type b) { \
    u32 holds; \
    asm("{ .reg .pred p; setp." relation suffix " p, %1, %2; selp.u32 %0, " results ", p; }" \
        : "=r"(holds) : constraint(a), constraint(b)); \
    return holds; \
  }
#define INT_COMPARISON(name, relation, results) \
  INT_COMPARISON_OF(i32, ".s32", "r", name, relation, results) \
  INT_COMPARISON_OF(u32, ".u32", "r", name, relation, results) \
  INT_COMPARISON_OF(i64, ".s64", "l", name, relation, results) \
  INT_COMPARISON_OF(u64, ".u64", "l", name, relation, results)

//: int_eq
INT_COMPARISON(int_eq, "ne", "0, 1")
//: int_ne
INT_COMPARISON(int_ne, "ne", "1, 0")
//: int_lt
INT_COMPARISON(int_lt, "lt", "1, 0")
//: int_le
INT_COMPARISON(int_le, "le", "1, 0")
//: int_gt
INT_COMPARISON(int_gt, "gt", "1, 0")
//: int_ge
INT_COMPARISON(int_ge, "ge", "1, 0")
