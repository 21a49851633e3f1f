// Operations on two 16-bit floats in one word, the first in the low half.

//: pair_of
DEVICE u32 pair_of(u16 low, u16 high) { return low | u32(high) << 16; }

//: low_halves
DEVICE u32 low_halves(u32 low, u32 high) {
  asm("prmt.b32 %0, %0, %1, 0x5410;" : "+r"(low) : "r"(high));
  return low;
}

//: nibbles_apart
// The nibbles of the byte at `shift`, each at the bottom of a half, with other bits above it.
DEVICE u32 nibbles_apart(u32 word, u32 shift) {
  asm("prmt.b32 %0, %0, 0, %1;" : "+r"(word) : "r"(0x4440 | shift / 8 % 4));
  return word * 0x1001;
}

//: and_or
// One instruction, where the compiler would take two for two constants.
DEVICE u32 and_or(u32 a, u32 mask, u32 bits) {
  asm("lop3.b32 %0, %0, %1, %2, 0xea;" : "+r"(a) : "r"(mask), "r"(bits));
  return a;
}

//: bytes_to_f16_pair
// The bits 0x6400 + n are the number 1024 + n, and flipping the top bit of a signed byte adds 128. The conversion
// instruction could barely keep up with memory.
DEVICE u32 bytes_to_f16_pair(u8 low, u8 high, u32 zeros) {
  u32 halves = low | high << 8;
  asm("prmt.b32 %0, %0, 0, 0x4140;" : "+r"(halves));
  return sub_f16x2(halves ^ zeros, zeros);
}

//: u8_to_f16_pair
DEVICE u32 u8_to_f16_pair(u8 low, u8 high) { return bytes_to_f16_pair(low, high, 0x64006400); }
//: i8_to_f16_pair
DEVICE u32 i8_to_f16_pair(i8 low, i8 high) { return bytes_to_f16_pair(low, high, 0x64806480); }

//: select_pair
// Selects whole words. Given a select of one half, ptxas 13.0 makes it a float32 maximum, whose NaN fills both.
DEVICE u32 select_pair(bool low, bool high, u32 a, u32 b) {
  asm("prmt.b32 %0, %1, %2, 0x7610;" : "=r"(a) : "r"(low ? a : b), "r"(high ? a : b));
  return a;
}

//: PAIR_BINARY
#define PAIR_BINARY(name, instruction) \
  DEVICE u32 name(u32 a, u32 b) { \
    asm(instruction " %0, %0, %1;" : "+r"(a) : "r"(b)); \
    return a; \
  }

//: PAIR_TERNARY
#define PAIR_TERNARY(name, instruction) \
  DEVICE u32 name(u32 a, u32 b, u32 c) { \
    asm(instruction " %0, %0, %1, %2;" : "+r"(a) : "r"(b), "r"(c)); \
    return a; \
  }

//: add_f16x2
PAIR_BINARY(add_f16x2, "add.rn.f16x2")
//: sub_f16x2
PAIR_BINARY(sub_f16x2, "sub.rn.f16x2")
//: mul_f16x2
PAIR_BINARY(mul_f16x2, "mul.rn.f16x2")
//: fma_f16x2
PAIR_TERNARY(fma_f16x2, "fma.rn.f16x2")
//: min_f16x2
PAIR_BINARY(min_f16x2, "min.f16x2")
//: max_f16x2
PAIR_BINARY(max_f16x2, "max.f16x2")
//: add_bf16x2
PAIR_BINARY(add_bf16x2, "add.rn.bf16x2")
//: sub_bf16x2
PAIR_BINARY(sub_bf16x2, "sub.rn.bf16x2")
//: mul_bf16x2
PAIR_BINARY(mul_bf16x2, "mul.rn.bf16x2")
//: fma_bf16x2
PAIR_TERNARY(fma_bf16x2, "fma.rn.bf16x2")
//: min_bf16x2
PAIR_BINARY(min_bf16x2, "min.bf16x2")
//: max_bf16x2
PAIR_BINARY(max_bf16x2, "max.bf16x2")
