// Comparisons of floats, which NVVM cannot see into. NVRTC 13.0 takes a select on one for a minimum or a maximum, and
// then simplifies chains of those as if there were no NaN. ptxas turns the integer back into a predicate.

//: hidden_f32
// ptxas 13.0 has such rules of its own: it takes a clamp between 0 and 1 for a saturation, and max(|x|, 0) for |x|.
// It cannot know what constant memory holds, and an operand from there is free. Bits are 0, -0, 1, inf and -inf.
__constant__ u32 hidden_f32[] = {0, 0x80000000, 0x3f800000, 0x7f800000, 0xff800000};

//: hidden_f64
__constant__ u64 hidden_f64[] = {0, 0x8000ull << 48, 0x3ff0ull << 48, 0x7ff0ull << 48, 0xfff0ull << 48};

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
