// What every other file builds on. Floats narrower than 32 bits are held as their bits, in u16 or u8.

//: DEVICE
#define DEVICE static __device__ __forceinline__
//: UNROLL
#define UNROLL _Pragma("unroll")
//: ROLLED
#define ROLLED _Pragma("unroll 1")

//: i8 i16 i32 i64 u8 u16 u32 u64
using i8 = signed char;
using i16 = short;
using i32 = int;
using i64 = long long;
using u8 = unsigned char;
using u16 = unsigned short;
using u32 = unsigned;
using u64 = unsigned long long;

//: bit_cast
template <class To, class From> DEVICE To bit_cast(From from) {
  static_assert(sizeof(To) == sizeof(From));
  union { From from; To to; } bits = {from};
  return bits.to;
}

//: F32_INFINITY
#define F32_INFINITY bit_cast<float>(0x7f800000u)
//: F32_NAN
#define F32_NAN bit_cast<float>(0x7fc00000u)
//: F64_INFINITY
#define F64_INFINITY bit_cast<double>(0x7ff0000000000000ull)
//: F64_NAN
#define F64_NAN bit_cast<double>(0x7ff8000000000000ull)
