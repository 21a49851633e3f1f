// Float arithmetic that C++ has no operator or function for. Suffixes follow PTX: rn, rz, rm and rp
// round to nearest, to zero, down and up, and ftz flushes subnormal operands and results to zero.

//: F32_UNARY
#define F32_UNARY(name, instruction) \
  DEVICE float name(float a) { \
    asm(instruction " %0, %0;" : "+f"(a)); \
    return a; \
  }

//: F32_BINARY
#define F32_BINARY(name, instruction) \
  DEVICE float name(float a, float b) { \
    asm(instruction " %0, %0, %1;" : "+f"(a) : "f"(b)); \
    return a; \
  }

//: F32_TERNARY
#define F32_TERNARY(name, instruction) \
  DEVICE float name(float a, float b, float c) { \
    asm(instruction " %0, %0, %1, %2;" : "+f"(a) : "f"(b), "f"(c)); \
    return a; \
  }

//: add_ftz
F32_BINARY(add_ftz, "add.rn.ftz.f32")
//: add_rz_ftz
F32_BINARY(add_rz_ftz, "add.rz.ftz.f32")
//: add_rm_ftz
F32_BINARY(add_rm_ftz, "add.rm.ftz.f32")
//: add_rp_ftz
F32_BINARY(add_rp_ftz, "add.rp.ftz.f32")
//: sub_ftz
F32_BINARY(sub_ftz, "sub.rn.ftz.f32")
//: sub_rz_ftz
F32_BINARY(sub_rz_ftz, "sub.rz.ftz.f32")
//: sub_rm_ftz
F32_BINARY(sub_rm_ftz, "sub.rm.ftz.f32")
//: sub_rp_ftz
F32_BINARY(sub_rp_ftz, "sub.rp.ftz.f32")
//: mul_ftz
F32_BINARY(mul_ftz, "mul.rn.ftz.f32")
//: mul_rz_ftz
F32_BINARY(mul_rz_ftz, "mul.rz.ftz.f32")
//: mul_rm_ftz
F32_BINARY(mul_rm_ftz, "mul.rm.ftz.f32")
//: mul_rp_ftz
F32_BINARY(mul_rp_ftz, "mul.rp.ftz.f32")
//: div_ftz
F32_BINARY(div_ftz, "div.rn.ftz.f32")
//: div_rz_ftz
F32_BINARY(div_rz_ftz, "div.rz.ftz.f32")
//: div_rm_ftz
F32_BINARY(div_rm_ftz, "div.rm.ftz.f32")
//: div_rp_ftz
F32_BINARY(div_rp_ftz, "div.rp.ftz.f32")
//: fma_ftz
F32_TERNARY(fma_ftz, "fma.rn.ftz.f32")
//: fma_rz_ftz
F32_TERNARY(fma_rz_ftz, "fma.rz.ftz.f32")
//: fma_rm_ftz
F32_TERNARY(fma_rm_ftz, "fma.rm.ftz.f32")
//: fma_rp_ftz
F32_TERNARY(fma_rp_ftz, "fma.rp.ftz.f32")
//: sqrt_ftz
F32_UNARY(sqrt_ftz, "sqrt.rn.ftz.f32")
//: sqrt_rz_ftz
F32_UNARY(sqrt_rz_ftz, "sqrt.rz.ftz.f32")
//: sqrt_rm_ftz
F32_UNARY(sqrt_rm_ftz, "sqrt.rm.ftz.f32")
//: sqrt_rp_ftz
F32_UNARY(sqrt_rp_ftz, "sqrt.rp.ftz.f32")
//: div_full
F32_BINARY(div_full, "div.full.f32")
//: div_full_ftz
F32_BINARY(div_full_ftz, "div.full.ftz.f32")
//: div_approx
F32_BINARY(div_approx, "div.approx.f32")
//: div_approx_ftz
F32_BINARY(div_approx_ftz, "div.approx.ftz.f32")
//: sqrt_approx
F32_UNARY(sqrt_approx, "sqrt.approx.f32")
//: sqrt_approx_ftz
F32_UNARY(sqrt_approx_ftz, "sqrt.approx.ftz.f32")
//: rsqrt_ftz
F32_UNARY(rsqrt_ftz, "rsqrt.approx.ftz.f32")
//: exp2_ftz
F32_UNARY(exp2_ftz, "ex2.approx.ftz.f32")
//: tanh_approx
F32_UNARY(tanh_approx, "tanh.approx.f32")
//: min_ftz
F32_BINARY(min_ftz, "min.ftz.f32")
//: max_ftz
F32_BINARY(max_ftz, "max.ftz.f32")
//: exp_approx
DEVICE float exp_approx(float a) { return exp2f(a * 1.44269504f); }

//: min_nan
#if __CUDA_ARCH__ >= 800
F32_BINARY(min_nan, "min.NaN.f32")
#else
DEVICE float min_nan(float a, float b) { return a != a || b != b ? F32_NAN : fminf(a, b); }
#endif

//: min_nan_ftz
#if __CUDA_ARCH__ >= 800
F32_BINARY(min_nan_ftz, "min.ftz.NaN.f32")
#else
DEVICE float min_nan_ftz(float a, float b) { return a != a || b != b ? F32_NAN : min_ftz(a, b); }
#endif

//: min_nan_f64
DEVICE double min_nan_f64(double a, double b) { return a != a || b != b ? F64_NAN : fmin(a, b); }

//: max_nan
#if __CUDA_ARCH__ >= 800
F32_BINARY(max_nan, "max.NaN.f32")
#else
DEVICE float max_nan(float a, float b) { return a != a || b != b ? F32_NAN : fmaxf(a, b); }
#endif

//: max_nan_ftz
#if __CUDA_ARCH__ >= 800
F32_BINARY(max_nan_ftz, "max.ftz.NaN.f32")
#else
DEVICE float max_nan_ftz(float a, float b) { return a != a || b != b ? F32_NAN : max_ftz(a, b); }
#endif

//: max_nan_f64
DEVICE double max_nan_f64(double a, double b) { return a != a || b != b ? F64_NAN : fmax(a, b); }

//: float_mod
// Takes the divisor's sign, even when it is zero.
template <class T> DEVICE T float_mod(T a, T b) {
  const T rest = fmod(a, b);
  return rest == 0 ? copysign(rest, b) : (rest < 0) != (b < 0) ? rest + b : rest;
}

//: integer_power
template <class T> DEVICE T integer_power(T base, i32 exponent) {
  T power = 1;
  for (u32 bits = exponent < 0 ? 0u - exponent : exponent; bits; bits >>= 1, base *= base)
    if (bits & 1) power *= base;
  return exponent < 0 ? 1 / power : power;
}
