// What NVRTC gives a kernel without any header, for g++.
#include "models.h"

namespace emulator {
// One PTX register. Each member is named after the asm constraint that selects it.
union Register { u64 l; i64 n; u32 r; u16 h; float f; double d; };

inline u64 bits_of(float x) { return Register{.f = x}.r; }
inline u64 bits_of(double x) { return Register{.d = x}.l; }

template <class T> T shuffled(Shuffle mode, u32 mask, T value, u32 lane, u32 width) {
  u64 in[] = {0, lane, (32 - width) << 8 | (mode == UP ? 0 : 31), mask}, out[2];
  __builtin_memcpy(in, &value, sizeof value);
  shuffle(mode, in, out);
  __builtin_memcpy(&value, out, sizeof value);
  return value;
}
}  // namespace emulator

static const emulator::Dim3 &threadIdx = emulator::coordinates.thread, &blockIdx = emulator::coordinates.block;
static const emulator::Dim3& blockDim = emulator::coordinates.block_extent;
static const emulator::Dim3& gridDim = emulator::coordinates.grid_extent;

extern "C" int printf(const char*, ...);
inline void __trap() { emulator::trap(); }
inline void __assertfail(const char* message, const char* file, unsigned line, const char*, unsigned long) {
  emulator::assertion_failed(message, file, line);
}
inline void __nanosleep(unsigned) { emulator::poll(); }
inline void __threadfence() {}
inline void __threadfence_block() {}
inline void __threadfence_system() {}
inline void __syncthreads() { emulator::barrier(true, 0, 0); }
inline int __syncthreads_count(int predicate) { return emulator::barrier_count(0, 0, predicate); }
inline int __syncthreads_or(int predicate) { return __syncthreads_count(predicate) != 0; }
inline int __syncthreads_and(int predicate) { return __syncthreads_count(!predicate) == 0; }
inline void __syncwarp(unsigned mask = ~0u) { emulator::sync_warp(mask); }
inline unsigned __ballot_sync(unsigned mask, int predicate) { return emulator::ballot(predicate, mask); }
inline int __any_sync(unsigned mask, int predicate) { return __ballot_sync(mask, predicate) != 0; }
inline int __all_sync(unsigned mask, int predicate) { return __ballot_sync(mask, !predicate) == 0; }
inline unsigned long __cvta_generic_to_shared(const void*) { return emulator::shared_base(); }
inline unsigned long __cvta_generic_to_global(const void* address) { return (unsigned long)address; }
inline void __builtin_assume(bool promise) { if (!promise) emulator::trap(); }

#define SHUFFLE(name, MODE) \
  template <class T> auto name(unsigned mask, T value, int lane, int width = 32) { \
    return emulator::shuffled(emulator::MODE, mask, +value, lane, width); \
  }
SHUFFLE(__shfl_sync, IDX) SHUFFLE(__shfl_up_sync, UP) SHUFFLE(__shfl_down_sync, DOWN) SHUFFLE(__shfl_xor_sync, BFLY)

inline unsigned __float_as_uint(float x) { return emulator::Register{.f = x}.r; }
inline int __float_as_int(float x) { return __float_as_uint(x); }
inline float __uint_as_float(unsigned x) { return emulator::Register{.r = x}.f; }
inline float __int_as_float(int x) { return __uint_as_float(x); }
inline int __popc(unsigned x) { return __builtin_popcount(x); }
inline int __ffs(int x) { return __builtin_ffs(x); }
inline int __clz(int x) { return x ? __builtin_clz(x) : 32; }
inline unsigned __umulhi(unsigned a, unsigned b) { return emulator::u64(a) * b >> 32; }
inline int __mulhi(int a, int b) { return emulator::i64(a) * b >> 32; }
inline emulator::u64 __umul64hi(emulator::u64 a, emulator::u64 b) { return __uint128_t(a) * b >> 64; }
inline emulator::i64 __mul64hi(emulator::i64 a, emulator::i64 b) { return __int128_t(a) * b >> 64; }
inline int __popcll(emulator::u64 x) { return __builtin_popcountll(x); }
inline int __clzll(emulator::i64 x) { return x ? __builtin_clzll(x) : 64; }
inline unsigned __byte_perm(unsigned a, unsigned b, unsigned s) { return emulator::permute_bytes(a, b, s & 0x7777); }
template <class A, class B> auto min(A a, B b) { return b < a ? +b : +a; }
template <class A, class B> auto max(A a, B b) { return b > a ? +b : +a; }
template <class T> T abs(T a) { return a < 0 ? -a : a; }

// The host's libm, with CUDA's overloads for float.
#define LIBM(name, parameters, ...) \
  extern "C" double name parameters(double); \
  extern "C" float name##f parameters(float); \
  inline float name parameters(float) { return name##f(__VA_ARGS__); }
#define ONE(T) (T a)
#define TWO(T) (T a, T b)
#define THREE(T) (T a, T b, T c)
#define UNARY(name) LIBM(name, ONE, a)
UNARY(fabs) UNARY(floor) UNARY(ceil) UNARY(rint) UNARY(trunc) UNARY(sqrt) UNARY(erf)
UNARY(exp) UNARY(exp2) UNARY(expm1) UNARY(log) UNARY(log2) UNARY(log1p)
UNARY(sin) UNARY(cos) UNARY(tan) UNARY(sinh) UNARY(cosh) UNARY(tanh)
LIBM(pow, TWO, a, b) LIBM(atan2, TWO, a, b) LIBM(fmod, TWO, a, b) LIBM(copysign, TWO, a, b) LIBM(fma, THREE, a, b, c)
UNARY(asin) UNARY(acos) UNARY(atan) UNARY(asinh) UNARY(acosh) UNARY(atanh) UNARY(cbrt) UNARY(log10)
UNARY(erfc) UNARY(lgamma) UNARY(j0) UNARY(j1) LIBM(hypot, TWO, a, b)

// What CUDA has and libm lacks, slowly and in long double.
namespace emulator {
const long double PI = 3.14159265358979323846264338327950288L;
inline long double sin_pi(long double a) {
  const long double whole = __builtin_rintl(a);
  return a == whole ? a * 0 : __builtin_sinl((a - whole) * PI) * (__builtin_fmodl(whole, 2) ? -1 : 1);
}
inline long double cos_pi(long double a) { return sin_pi(0.5L - __builtin_fabsl(__builtin_remainderl(a, 2))) + 0.0L; }
inline long double bessel_i(int order, long double a) {
  long double term = order ? a / 2 : 1, total = term;
  for (int k = 1; k < 999 && term != 0; ++k) total += term *= a * a / (4.0L * k * (k + order));
  return total;
}
inline long double inverse_erf(long double y) {
  const long double size = __builtin_fabsl(y);
  if (!(size < 1)) return size == 1 ? y / 0.0L : __builtin_nanl("");
  long double x = 0;  // erf is concave, so Newton's method creeps up on the root
  for (int k = 0; k < 60; ++k) {
    const long double lack = size < 0.5 ? size - __builtin_erfl(x) : __builtin_erfcl(x) - (1 - size);
    x += lack * __builtin_expl(x * x) * __builtin_sqrtl(PI) / 2;
  }
  return __builtin_copysignl(x, y);
}
}  // namespace emulator
#define EXTENDED(name, ...) \
  inline double name(double a) { return emulator::__VA_ARGS__; } \
  inline float name##f(float a) { return emulator::__VA_ARGS__; }
EXTENDED(sinpi, sin_pi(a)) EXTENDED(cospi, cos_pi(a)) EXTENDED(erfinv, inverse_erf(a))
EXTENDED(cyl_bessel_i0, bessel_i(0, a)) EXTENDED(cyl_bessel_i1, bessel_i(1, a))
inline double rsqrt(double a) { return 1 / sqrt(a); }
inline float rsqrtf(float a) { return rsqrt(double(a)); }
inline double __drcp_rn(double a) { return 1 / a; }
inline float __frcp_rn(float a) { return 1 / a; }

// Functions that are one PTX instruction. The host's fmin and fmax do not order zeros.
#define INSTRUCTION(T, TYPE, name, OPERATION, MODE, parameters, ...) \
  inline T name parameters(T) { \
    using namespace emulator; \
    const u64 bits = compute(OPERATION, TYPE, 1, MODE, false, __VA_ARGS__); \
    return *(const T*)&bits; \
  }
#define BOTH_WIDTHS(single, wide, ...) INSTRUCTION(float, F32, single, __VA_ARGS__) INSTRUCTION(double, F64, wide, __VA_ARGS__)
#define BINARY(single, wide, OPERATION, MODE) BOTH_WIDTHS(single, wide, OPERATION, MODE, TWO, bits_of(a), bits_of(b))
#define TO_FLOAT(name, T, TYPE, MODE, bits) \
  inline float name(T a) { return __uint_as_float(emulator::convert(emulator::F32, emulator::TYPE, emulator::MODE, false, bits)); }
#define ROUNDED(mode, MODE) \
  BINARY(__fadd_##mode, __dadd_##mode, ADD, MODE) BINARY(__fsub_##mode, __dsub_##mode, SUB, MODE) \
  BINARY(__fmul_##mode, __dmul_##mode, MUL, MODE) BINARY(__fdiv_##mode, __ddiv_##mode, DIV, MODE) \
  BOTH_WIDTHS(__fsqrt_##mode, __dsqrt_##mode, SQRT, MODE, ONE, bits_of(a)) \
  BOTH_WIDTHS(__fmaf_##mode, __fma_##mode, FMA, MODE, THREE, bits_of(a), bits_of(b), bits_of(c)) \
  TO_FLOAT(__int2float_##mode, int, S32, MODE, a) TO_FLOAT(__uint2float_##mode, unsigned, U32, MODE, a) \
  TO_FLOAT(__ll2float_##mode, emulator::i64, S64, MODE, a) TO_FLOAT(__ull2float_##mode, emulator::u64, U64, MODE, a) \
  TO_FLOAT(__double2float_##mode, double, F64, MODE, emulator::bits_of(a))
ROUNDED(rn, RN) ROUNDED(rz, RZ) ROUNDED(rd, RM) ROUNDED(ru, RP)
BINARY(fminf, fmin, MIN, RN) BINARY(fmaxf, fmax, MAX, RN)
