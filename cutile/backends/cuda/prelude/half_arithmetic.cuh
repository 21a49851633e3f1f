// The operations that the hardware does on 16-bit floats. They give what float32 would, rounded back.

//: HALF_BINARY
#define HALF_BINARY(name, instruction) \
  DEVICE u16 name(u16 a, u16 b) { \
    asm(instruction " %0, %0, %1;" : "+h"(a) : "h"(b)); \
    return a; \
  }

//: HALF_TERNARY
#define HALF_TERNARY(name, instruction) \
  DEVICE u16 name(u16 a, u16 b, u16 c) { \
    asm(instruction " %0, %0, %1, %2;" : "+h"(a) : "h"(b), "h"(c)); \
    return a; \
  }

//: add_f16
HALF_BINARY(add_f16, "add.rn.f16")
//: sub_f16
HALF_BINARY(sub_f16, "sub.rn.f16")
//: mul_f16
HALF_BINARY(mul_f16, "mul.rn.f16")
//: fma_f16
HALF_TERNARY(fma_f16, "fma.rn.f16")

//: add_bf16
#if __CUDA_ARCH__ >= 900
HALF_BINARY(add_bf16, "add.rn.bf16")
#else
DEVICE u16 add_bf16(u16 a, u16 b) { return f32_to_bf16(bf16_to_f32(a) + bf16_to_f32(b)); }
#endif

//: sub_bf16
#if __CUDA_ARCH__ >= 900
HALF_BINARY(sub_bf16, "sub.rn.bf16")
#else
DEVICE u16 sub_bf16(u16 a, u16 b) { return f32_to_bf16(bf16_to_f32(a) - bf16_to_f32(b)); }
#endif

//: mul_bf16
#if __CUDA_ARCH__ >= 900
HALF_BINARY(mul_bf16, "mul.rn.bf16")
#else
DEVICE u16 mul_bf16(u16 a, u16 b) { return f32_to_bf16(bf16_to_f32(a) * bf16_to_f32(b)); }
#endif

//: fma_bf16
#if __CUDA_ARCH__ >= 800
HALF_TERNARY(fma_bf16, "fma.rn.bf16")
#else
DEVICE u16 fma_bf16(u16 a, u16 b, u16 c) {
  const float x = bf16_to_f32(a), y = bf16_to_f32(b), z = bf16_to_f32(c);
  return f32_to_bf16(odd_neighbour(__fmaf_rd(x, y, z), __fmaf_ru(x, y, z)));
}
#endif

//: min_f16
#if __CUDA_ARCH__ >= 800
HALF_BINARY(min_f16, "min.f16")
#else
DEVICE u16 min_f16(u16 a, u16 b) { return f32_to_f16(fminf(f16_to_f32(a), f16_to_f32(b))); }
#endif

//: max_f16
#if __CUDA_ARCH__ >= 800
HALF_BINARY(max_f16, "max.f16")
#else
DEVICE u16 max_f16(u16 a, u16 b) { return f32_to_f16(fmaxf(f16_to_f32(a), f16_to_f32(b))); }
#endif

//: min_bf16
#if __CUDA_ARCH__ >= 800
HALF_BINARY(min_bf16, "min.bf16")
#else
DEVICE u16 min_bf16(u16 a, u16 b) { return f32_to_bf16(fminf(bf16_to_f32(a), bf16_to_f32(b))); }
#endif

//: max_bf16
#if __CUDA_ARCH__ >= 800
HALF_BINARY(max_bf16, "max.bf16")
#else
DEVICE u16 max_bf16(u16 a, u16 b) { return f32_to_bf16(fmaxf(bf16_to_f32(a), bf16_to_f32(b))); }
#endif
