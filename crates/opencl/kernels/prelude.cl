// What every program starts with. PTX is NVIDIA's compute capability, such as 90, and zero elsewhere; GROUP is
// the size of the work-group. Indices have 31 bits.
//
// No kernel returns or assigns a struct: functions fill them in through pointers. Mesa 25.0 loses the earlier
// elements when a loop copies structs into an array.

// Quantized results are defined with every step rounded, so only `mad` and `fma` may fuse.
#pragma OPENCL FP_CONTRACT OFF

// Oclgrind cannot run what inlining leaves behind, and is given another definition.
#ifndef INLINE
#define INLINE static inline __attribute__((always_inline))
#endif
#if ON_CPU
// There the compiler copies the code around each barrier, and unrolled kernels take ten times as long to build.
#define UNROLL
#define UNROLL_BY_FOUR
#else
#define UNROLL _Pragma("unroll")
#define UNROLL_BY_FOUR _Pragma("unroll 4")
#endif
#define EACH_LANE UNROLL for (int lane = 0; lane < WIDTH; lane++)

// Neighbouring elements, which move in one access.
#define DECLARE_VECTOR(name, stored, width, carrier) \
    typedef stored name##_stored; \
    typedef carrier name##_bits; \
    typedef union { carrier bits; stored lanes[width]; } name##_vector;
#define LOAD(name, index) (*(global const name##_bits*)(name + (index)))
#define STORE(name, index, vector) (*(global name##_bits*)(name + (index)) = (vector).bits)

// Runs the whole epilogue on WIDTH results.
#define EMIT(index, results) do { \
    Operands operands; \
    fetch(ARGUMENTS, index, &operands); \
    finish(ARGUMENTS, index, &operands, results); \
} while (0)

// Division by multiplying: the multiplier, the shift, the divisor itself, and a factor for `jumps`.
typedef uint4 Divisor;
#define VALUE(divisor) ((divisor).z)
INLINE uint quotient(uint n, Divisor d) { return (mul_hi(n, d.x) + n) >> d.y; }
INLINE uint jumps(uint n, Divisor d) { return quotient(n, d) * d.w; }

// Takes the last coordinate off an index.
INLINE uint peel(uint* index, Divisor extent) {
    const uint rest = quotient(*index, extent), coordinate = *index - rest * VALUE(extent);
    *index = rest;
    return coordinate;
}

// A work-group can be cut into teams of 2^team_bits work-items, whose members are 2^beside_bits apart.
INLINE uint member_of_team(uint team_bits, uint beside_bits) {
    return (uint)get_local_id(0) >> beside_bits & ((1 << team_bits) - 1);
}
INLINE uint team_in_group(uint team_bits, uint beside_bits) {
    const uint item = get_local_id(0);
    return (item >> (beside_bits + team_bits) << beside_bits) | (item & ((1 << beside_bits) - 1));
}

#if PTX
INLINE float from_f16(ushort bits) { float x; __asm__("cvt.f32.f16 %0, %1;" : "=f"(x) : "h"(bits)); return x; }
INLINE ushort to_f16(float x) { ushort bits; __asm__("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(x)); return bits; }
#else
INLINE float from_f16(ushort bits) { return vload_half(0, (const half*)&bits); }
INLINE ushort to_f16(float x) { ushort bits; vstore_half_rte(x, 0, (half*)&bits); return bits; }
#endif

INLINE float from_bf16(ushort bits) { return as_float((uint)bits << 16); }
INLINE ushort to_bf16(float x) {
    const uint bits = as_uint(x);
    return x != x ? 0x7fc0 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

// Rounds half to even, offsets and saturates. NaN becomes the least value.
INLINE int to_grid(float steps, int zero, int least, int greatest) {
    return (int)fmin(fmax(rint(steps), (float)(least - zero)), (float)(greatest - zero)) + zero;
}
INLINE int to_wide_grid(float steps, int zero) {
    return convert_int_sat((long)fmin(fmax(rint(steps), -0x1p33f), 0x1p33f) + zero);
}

// OpenCL lets `/` and `sqrt` be a few units in the last place off, which shows once a result is rounded to a
// whole number. One step of Newton's method removes the error.
//
// A correction of more than that is itself wrong: the estimate is not finite, or `fma` took a subnormal operand
// for zero although the division did not, as on Mesa.
INLINE float corrected(float estimate, float correction) {
    return fabs(correction) < fabs(estimate) * 0x1p-20f ? estimate + correction : estimate;
}
INLINE float divide(float a, float b) {
    const float q = a / b;
    return corrected(q, fma(-q, b, a) / b);
}
INLINE float square_root(float x) {
    const float root = sqrt(x);
    return corrected(root, fma(-root, root, x) / (root + root));
}

// These keep NaN, as `fmin` and `fmax` do not.
#define LEAST(a, b) ((a) < (b) || (a) != (a) ? (a) : (b))
#define GREATEST(a, b) ((a) > (b) || (a) != (a) ? (a) : (b))
INLINE float bound(float x, float least, float greatest) {
#if PTX >= 80
    __asm__("max.NaN.f32 %0, %0, %1;" : "+f"(x) : "f"(least));
    __asm__("min.NaN.f32 %0, %0, %1;" : "+f"(x) : "f"(greatest));
    return x;
#else
    x = x < least ? least : x;
    return x > greatest ? greatest : x;
#endif
}

INLINE float sigmoid(float x) { return 1.0f / (1.0f + exp(-x)); }

// A quotient just below a whole number must not round up to it.
INLINE float floor_divide(float a, float b) {
    // `fma` may flush subnormal operands and results, so tiny operands are scaled up, which keeps their quotient.
    const float scale = fmax(fabs(a), fabs(b)) < 0x1p-32f ? 0x1p64f : 1.0f;
    a *= scale;
    b *= scale;
    const float q = floor(divide(a, b)), rest = fma(-q, b, a);
    return isfinite(q) && (b < 0.0f ? rest > 0.0f : rest < 0.0f) ? q - 1.0f : q;
}
INLINE float floor_remainder(float a, float b) {
    const float rest = fmod(a, b);
    return rest == 0.0f ? copysign(0.0f, b) : (a < 0.0f) != (b < 0.0f) ? rest + b : rest;
}

// Integer division that cannot trap, for `long` and `ulong`.
#define IS_MINUS_ONE(b) ((b) < 0 && (b) == -1)
#define QUOTIENT(a, b) ((b) == 0 ? 0 : IS_MINUS_ONE(b) ? -(ulong)(a) : (ulong)((a) / (b)))
#define REMAINDER(a, b) ((b) == 0 || IS_MINUS_ONE(b) ? 0 : (a) % (b))
#define ROUNDED_UP(a, b) (REMAINDER(a, b) != 0 && ((a) < 0) != ((b) < 0))

INLINE ulong power(ulong base, ulong exponent) {
    ulong product = 1;
    for (; exponent; exponent >>= 1, base *= base) product *= exponent & 1 ? base : 1;
    return product;
}

