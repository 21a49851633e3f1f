"""The names that mean something to NVRTC before it reads a line."""

_KEYWORDS = """
    alignas alignof and and_eq asm auto bitand bitor bool break case catch char char8_t char16_t char32_t class
    co_await co_return co_yield compl concept const const_cast consteval constexpr constinit continue decltype default
    defined delete do double dynamic_cast else enum explicit export extern false float for friend goto if inline int
    long main mutable namespace new noexcept not not_eq nullptr operator or or_eq private protected public register
    reinterpret_cast requires restrict return short signed sizeof static static_assert static_cast struct switch
    template this thread_local throw true try typedef typeid typename typeof union unsigned using virtual void
    volatile wchar_t while xor xor_eq
"""

_CUDA = """
    blockDim blockIdx gridDim threadIdx warpSize dim3 size_t ptrdiff_t clock_t va_list std nv
    abs labs llabs min max umin umax llmin llmax ullmin ullmax clock clock64 malloc free memcpy memset printf vprintf
    isfinite isinf isnan signbit atomicAdd atomicSub atomicExch atomicMin atomicMax atomicInc atomicDec atomicAnd
    atomicOr atomicXor atomicCAS all any ballot syncthreads_and syncthreads_or syncthreads_count
    assert offsetof va_arg va_copy va_end va_start NULL CUDARTAPI CUDART_VERSION WARP_SZ linux unix
"""

# Each also has a float32 form that ends in "f".
_MATH = """
    acos acosh asin asinh atan atan2 atanh cbrt ceil copysign cos cosh cospi cyl_bessel_i0 cyl_bessel_i1 erf erfc
    erfcinv erfcx erfinv exp exp10 exp2 expm1 fabs fdim fdivide floor fma fmax fmin fmod frexp hypot ilogb j0 j1 jn
    ldexp lgamma llrint llround log log10 log1p log2 logb lrint lround modf nan nearbyint nextafter norm norm3d norm4d
    normcdf normcdfinv pow powi rcbrt remainder remquo rhypot rint rnorm rnorm3d rnorm4d round rsqrt scalbln scalbn sin
    sincos sincospi sinh sinpi sqrt tan tanh tgamma trunc y0 y1 yn
"""

_VECTOR_ELEMENTS = "char uchar short ushort int uint long ulong longlong ulonglong float double"

BUILTIN_NAMES = frozenset(
    _KEYWORDS.split()
    + _CUDA.split()
    + [name + suffix for name in _MATH.split() for suffix in ("", "f")]
    + [f"{maker}{name}{n}" for name in _VECTOR_ELEMENTS.split() for n in range(1, 5) for maker in ("", "make_")]
)
