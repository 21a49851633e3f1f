// What every other file builds on. Floats narrower than 32 bits are held as their bits, in u16 or u8.

#define DEVICE static __device__ __forceinline__

#define UNROLL _Pragma("unroll")

#define ROLLED _Pragma("unroll 1")

using i8 = signed char;
using i16 = short;
using i32 = int;
using i64 = long long;
using u8 = unsigned char;
using u16 = unsigned short;
using u32 = unsigned;
using u64 = unsigned long long;

template <class To, class From> DEVICE To bit_cast(From from) {
  static_assert(sizeof(To) == sizeof(From));
  union { From from; To to; } bits = {from};
  return bits.to;
}

#define F32_INFINITY bit_cast<float>(0x7f800000u)

#define F32_NAN bit_cast<float>(0x7fc00000u)

#define F64_INFINITY bit_cast<double>(0x7ff0000000000000ull)

#define F64_NAN bit_cast<double>(0x7ff8000000000000ull)
