// Comparisons of floats, which NVVM cannot see into. NVRTC 13.0 takes a select on one for a minimum or a maximum, and
// then simplifies chains of those as if there were no NaN. ptxas turns the integer back into a predicate.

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

FLOAT_COMPARISON(float_eq, "eq")

FLOAT_COMPARISON(float_ne, "neu")

FLOAT_COMPARISON(float_lt, "lt")

FLOAT_COMPARISON(float_le, "le")

FLOAT_COMPARISON(float_gt, "gt")

FLOAT_COMPARISON(float_ge, "ge")
