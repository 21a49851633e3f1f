// Correctly rounded division of many dividends by one divisor, which is inverted once.

//: QuotientRange
// Whether float32 steps give the exact result: nothing in them may overflow or lose bits to underflow.
struct QuotientRange {
  u32 least = ~0u;  // of twice the bits less one, which drops the sign and lets zeros pass
  float most = 0;
  bool divisors_fit = true;
  __device__ __forceinline__ void add_dividend(float a) {
    const u32 key = 2 * bit_cast<u32>(a) - 1;
    least = key < least ? key : least;
    most = fmaxf(most, fabsf(a));
  }
  __device__ __forceinline__ void add_divisor(float d) { divisors_fit &= d >= 0x1p-30f && d <= 0x1p30f; }
  __device__ __forceinline__ bool fits() const {
    return divisors_fit && most <= 0x1p90f && least >= 2 * bit_cast<u32>(0x1p-90f) - 1;
  }
};

//: invert_divisor
DEVICE void invert_divisor(float& r, float d) {
  asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(r) : "f"(d));
  r = fmaf(r, fmaf(r, -d, 1), r);
}
DEVICE void invert_divisor(double& r, float d) {  // to 40 bits, which `quotient_by` doubles
  asm("rcp.approx.ftz.f64 %0, %1;" : "=d"(r) : "d"(double(d)));
  const double shortfall = fma(r, -double(d), 1.0);
  if (shortfall == shortfall) r = fma(r, shortfall, r);
}

//: quotient_by
// These are the steps of div.rn's fast path. The signs keep -0 / d at -0.
DEVICE float quotient_by(float a, float d, float r) {
  const float q = a * r;
  return fmaf(-r, fmaf(d, q, -a), q);
}
DEVICE float quotient_by(float a, float d, double r) {
  const double q = a * r, excess = fma(double(d), q, -double(a));
  const bool is_inexact = fabs(excess) > 0;  // zeros, infinities and NaNs are right already
  return float(fma(is_inexact ? -r : -0.0, is_inexact ? excess : 0.0, q));
}
