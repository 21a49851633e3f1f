// Conversions between float32 and the narrower floats. A name with no suffix rounds to nearest even.
// Packed `cvt` puts its first source in the upper half.

//: odd_neighbour
// Given a value rounded down and up, the one whose last bit is set, unless they are equal. Rounding that
// again, to two or more bits fewer, gives the same as rounding the original value once.
DEVICE float odd_neighbour(float down, float up) { return bit_cast<u32>(down) & 1 ? down : up; }

//: incremented_bits
// Rounds by adding to the magnitude's bits; the caller drops the low ones. A NaN must not carry.
DEVICE u32 incremented_bits(float a, u32 increment) { return a != a ? 0x7fffffffu : bit_cast<u32>(a) + increment; }

//: nearest_even_bits
template <int DROPPED_BITS> DEVICE u32 nearest_even_bits(float a) {
  return incremented_bits(a, (1u << (DROPPED_BITS - 1)) - 1 + (bit_cast<u32>(a) >> DROPPED_BITS & 1)) >> DROPPED_BITS;
}

//: f16_to_f32
DEVICE float f16_to_f32(u16 a) {
  float result;
  asm("cvt.f32.f16 %0, %1;" : "=f"(result) : "h"(a));
  return result;
}

//: F32_TO_HALF
#define F32_TO_HALF(name, instruction) \
  DEVICE u16 name(float a) { \
    u16 result; \
    asm(instruction " %0, %1;" : "=h"(result) : "f"(a)); \
    return result; \
  }

//: f32_to_f16
F32_TO_HALF(f32_to_f16, "cvt.rn.f16.f32")
//: f32_to_f16_rz
F32_TO_HALF(f32_to_f16_rz, "cvt.rz.f16.f32")
//: f32_to_f16_rm
F32_TO_HALF(f32_to_f16_rm, "cvt.rm.f16.f32")
//: f32_to_f16_rp
F32_TO_HALF(f32_to_f16_rp, "cvt.rp.f16.f32")

//: f32_to_f16_ra
// Setting the last bit moves a tie away from zero, and makes no new one.
DEVICE u16 f32_to_f16_ra(float a) {
  return f32_to_f16(fabsf(a) < F32_INFINITY ? bit_cast<float>(bit_cast<u32>(a) | 1) : a);
}

//: f32_to_f16_pair
DEVICE u32 f32_to_f16_pair(float a, float b) {
#if __CUDA_ARCH__ >= 800
  u32 pair;
  asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(b), "f"(a));
  return pair;
#else
  return f32_to_f16(a) | u32(f32_to_f16(b)) << 16;
#endif
}

//: bf16_to_f32
DEVICE float bf16_to_f32(u16 a) { return bit_cast<float>(u32(a) << 16); }

//: f32_to_bf16_pair
DEVICE u32 f32_to_bf16_pair(float a, float b) {
#if __CUDA_ARCH__ >= 800
  u32 pair;
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(b), "f"(a));
  return pair;
#else
  return nearest_even_bits<16>(a) | nearest_even_bits<16>(b) << 16;
#endif
}

//: f32_to_bf16
DEVICE u16 f32_to_bf16(float a) { return u16(f32_to_bf16_pair(a, 0.0f)); }
//: f32_to_bf16_rz
DEVICE u16 f32_to_bf16_rz(float a) { return u16(incremented_bits(a, 0) >> 16); }
//: f32_to_bf16_rm
DEVICE u16 f32_to_bf16_rm(float a) { return u16(incremented_bits(a, a < 0 ? 0xffff : 0) >> 16); }
//: f32_to_bf16_rp
DEVICE u16 f32_to_bf16_rp(float a) { return u16(incremented_bits(a, a > 0 ? 0xffff : 0) >> 16); }

//: f32_to_tf32
// tfloat32, held as the float32 of the same value
DEVICE float f32_to_tf32(float a) {
#if __CUDA_ARCH__ >= 900
  u32 bits;
  asm("cvt.rn.tf32.f32 %0, %1;" : "=r"(bits) : "f"(a));
  return bit_cast<float>(bits);
#else
  return bit_cast<float>(nearest_even_bits<13>(a) << 13);
#endif
}

//: f32_to_tf32_rz
DEVICE float f32_to_tf32_rz(float a) { return bit_cast<float>(incremented_bits(a, 0) & ~0x1fffu); }
//: f32_to_tf32_ra
DEVICE float f32_to_tf32_ra(float a) { return bit_cast<float>(incremented_bits(a, 0x1000) & ~0x1fffu); }

//: small_float_bits
// Floats of 8 bits and fewer. Conversions to them saturate.
// The exponent and fraction fields of the value nearest to `magnitude`, which must be in range.
template <int FRACTION_BITS, int BIAS> DEVICE u32 small_float_bits(float magnitude) {
  // Adding a number whose last place is the result's rounds without a branch, subnormal results too.
  const u32 exponent = bit_cast<u32>(magnitude) & 0x7f800000, least = 128 - BIAS << 23;
  const float large = bit_cast<float>((exponent > least ? exponent : least) + (23 - FRACTION_BITS << 23));
  return bit_cast<u32>((magnitude + large - large) * bit_cast<float>(u32(BIAS) << 23)) >> 23 - FRACTION_BITS;
}

//: small_float_value
template <int FRACTION_BITS, int BIAS> DEVICE float small_float_value(u32 bits) {
  return bit_cast<float>(bits << (23 - FRACTION_BITS)) * bit_cast<float>(u32(254 - BIAS) << 23);
}

//: signed_fp8_bits
template <int FRACTION_BITS, int BIAS> DEVICE u8 signed_fp8_bits(float a, float largest) {
  if (a != a) return 0x7f;
  return (bit_cast<u32>(a) >> 31 << 7) | small_float_bits<FRACTION_BITS, BIAS>(fminf(fabsf(a), largest));
}

//: f32_to_e4m3_pair
DEVICE u16 f32_to_e4m3_pair(float a, float b) {
#if __CUDA_ARCH__ >= 890
  u16 pair;
  asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %2;" : "=h"(pair) : "f"(b), "f"(a));
  return pair;
#else
  return signed_fp8_bits<3, 7>(a, 448.0f) | signed_fp8_bits<3, 7>(b, 448.0f) << 8;
#endif
}

//: f32_to_e4m3
DEVICE u8 f32_to_e4m3(float a) { return u8(f32_to_e4m3_pair(a, 0.0f)); }

//: e4m3_to_f16_pair
DEVICE u32 e4m3_to_f16_pair(u8 low, u8 high) {
  u32 pair;
#if __CUDA_ARCH__ >= 890
  asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(pair) : "h"(u16(low | high << 8)));
#else
  // In float16's fields, the bits are 2^-8 times their value. The magnitude 0x7f, a NaN, is the one that carries.
  const u32 bytes = low | u32(high) << 16, magnitudes = bytes & 0x007f007f;
  const u32 nans = ((magnitudes + 0x00010001) & 0x00800080) << 7;
  pair = mul_f16x2(magnitudes << 7 | (bytes & 0x00800080) << 8 | nans, 0x5c005c00);
#endif
  return pair;
}

//: e4m3_to_f16
DEVICE u16 e4m3_to_f16(u8 a) { return u16(e4m3_to_f16_pair(a, 0)); }
//: e4m3_to_f32
DEVICE float e4m3_to_f32(u8 a) { return f16_to_f32(e4m3_to_f16(a)); }

//: f32_to_e5m2_pair
DEVICE u16 f32_to_e5m2_pair(float a, float b) {
#if __CUDA_ARCH__ >= 890
  u16 pair;
  asm("cvt.rn.satfinite.e5m2x2.f32 %0, %1, %2;" : "=h"(pair) : "f"(b), "f"(a));
  return pair;
#else
  return signed_fp8_bits<2, 15>(a, 57344.0f) | signed_fp8_bits<2, 15>(b, 57344.0f) << 8;
#endif
}

//: f32_to_e5m2
DEVICE u8 f32_to_e5m2(float a) { return u8(f32_to_e5m2_pair(a, 0.0f)); }
//: e5m2_to_f16
DEVICE u16 e5m2_to_f16(u8 a) { return u16(a << 8); }
//: e5m2_to_f32
DEVICE float e5m2_to_f32(u8 a) { return f16_to_f32(e5m2_to_f16(a)); }
//: f32_to_e5m3
DEVICE u8 f32_to_e5m3(float a) { return a != a ? 0xff : small_float_bits<3, 15>(fminf(fabsf(a), 114688.0f)); }
//: e5m3_to_f32
DEVICE float e5m3_to_f32(u8 a) { return a == 0xff ? F32_NAN : small_float_value<3, 15>(a); }

//: f32_to_e2m1
// This format has no NaN, which becomes the largest value.
DEVICE u8 f32_to_e2m1(float a) {
  return (a == a ? bit_cast<u32>(a) >> 31 << 3 : 0) | small_float_bits<1, 1>(fminf(fabsf(a), 6.0f));
}

//: e2m1_to_f32
// One multiplication copies the nibble to where float32 has its sign, and to the end of its exponent.
DEVICE float e2m1_to_f32(u8 a) { return bit_cast<float>(a * 0x10400000u & 0x81c00000) * 0x1p126f; }

//: e2m1_to_f16_pair
DEVICE u32 e2m1_to_f16_pair(u8 low, u8 high) {
  const u32 nibbles = low_halves(low, high);
  return mul_f16x2(and_or(nibbles << 9, 0x0e000e00, nibbles << 12 & 0x80008000), 0x74007400);
}

//: e2m1_to_bf16_pair
DEVICE u32 e2m1_to_bf16_pair(u8 low, u8 high) {
  return fma_bf16x2(low_halves(low, high) * 0x1040 & 0x81c081c0, 0x7e807e80, 0x80008000);
}

//: e8m0_bits
// e8m0 is a bare exponent: 0 is 2^-127, and 255 is NaN.
DEVICE u8 e8m0_bits(float a, u32 increment) {
  const float magnitude = fminf(fabsf(a), 0x1p127f);
  return a != a ? 0xff : magnitude <= 0x1p-127f ? 0 : incremented_bits(magnitude, increment) >> 23;
}

//: f32_to_e8m0
DEVICE u8 f32_to_e8m0(float a) { return fabsf(a) < 0x1.8p-127f ? 0 : e8m0_bits(a, 0x400000); }
//: f32_to_e8m0_rz
DEVICE u8 f32_to_e8m0_rz(float a) { return e8m0_bits(a, 0); }
//: f32_to_e8m0_rp
DEVICE u8 f32_to_e8m0_rp(float a) { return e8m0_bits(a, 0x7fffff); }
//: e8m0_to_f32
// The top bit of the fraction makes 2^-127 of a zero, and NaN of an infinity.
DEVICE float e8m0_to_f32(u8 a) { return bit_cast<float>(u32(a) << 23 | u32(u8(a + 1) < 2) << 22); }
