// What every program starts with. `src/codegen/mod.rs` explains how a program is put together.
//
// A kernel's file uses names that it does not declare, and lists them at its top. As a rule, macros are in
// capitals, and arguments in lower case. Every kernel has these:
//
//   PTX                      NVIDIA's compute capability times ten, such as 90. Zero on other drivers
//   ON_CPU                   whether the device is a CPU
//   FORCE_INLINING           whether the compiler has to be told to inline functions
//   GROUP                    the work-items in a work-group. All launches have one dimension
//   KERNEL                   the kernel's signature, and the unpacking of its arguments
//   PARAMETERS, ARGUMENTS    declare and pass all arguments, so that a function sees what the kernel does
//
// A kernel with an epilogue does not store its results itself. It has these too:
//
//   WIDTH                    how many neighbouring output elements, or lanes, the epilogue takes at once
//   Result                   the type of what the kernel computes for one lane
//   epilogue_fetch           loads the fused layers' operands for the lanes from an index on, into a `Fetched`
//   epilogue_finish          applies the fused layers to WIDTH results, and stores them at that index
//
// A tensor such as `x` may come with the types of DECLARE_VECTOR, and with `x_number(stored)`, which gives the
// number that an element stands for. Indices have 31 bits.
//
// No kernel returns or assigns a struct: functions fill them in through pointers. Mesa 25.0 loses the earlier
// elements when a loop copies structs into an array.
//
// No kernel initializes an array with constants, such as `= {0}`. Mesa makes a buffer of those, which costs loads,
// and which the stand-in device of `cargo xtask mali` cannot hold.

// Quantized results are defined with every step rounded, so only `mad` and `fma` may fuse.
#pragma OPENCL FP_CONTRACT OFF

// Oclgrind cannot run what inlining leaves behind, and is given another definition.
#ifndef INLINE
#if FORCE_INLINING
#define INLINE static inline __attribute__((always_inline))
#else
#define INLINE static inline
#endif
#endif
#if ON_CPU
// On a CPU the compiler copies the code around each barrier, and unrolled kernels take ten times as long to build.
#define UNROLL
#define UNROLL_BY_FOUR
#else
#define UNROLL _Pragma("unroll")
#define UNROLL_BY_FOUR _Pragma("unroll 4")
#endif
#define EACH_LANE UNROLL for (int lane = 0; lane < WIDTH; lane++)

// Declares `name_vector`: `width` neighbouring elements, which move in one access as `bits`, and are used as
// `lanes`. LOAD and STORE take the index of the first, which must be a multiple of the width.
#define DECLARE_VECTOR(name, stored, width, bits_type) \
    typedef stored name##_stored; \
    typedef bits_type name##_bits; \
    typedef union { bits_type bits; stored lanes[width]; } name##_vector;
#define LOAD(name, index) (*(global const name##_bits*)(name + (index)))
#define STORE(name, index, vector) (*(global name##_bits*)(name + (index)) = (vector).bits)

// Runs both halves of the epilogue on WIDTH results, which are the output's elements from `index` on.
#define RUN_EPILOGUE(index, results) do { \
    Fetched fetched; \
    epilogue_fetch(ARGUMENTS, index, &fetched); \
    epilogue_finish(ARGUMENTS, index, &fetched, results); \
} while (0)

// A number to divide by, which the host has prepared so that a multiplication does it
// (`src/codegen/arguments.rs`). x is the multiplier, y the shift, z the number itself, and w the jump at the end
// of an axis (`src/codegen/access.rs`).
typedef uint4 Divisor;
#define VALUE(divisor) ((divisor).z)
INLINE uint quotient(uint n, Divisor d) { return (mul_hi(n, d.x) + n) >> d.y; }
INLINE uint axis_jumps(uint n, Divisor d) { return quotient(n, d) * d.w; }

// Takes the innermost coordinate off a flat index: gives index % extent, and leaves index / extent.
INLINE uint pop_coordinate(uint* index, Divisor extent) {
    const uint rest = quotient(*index, extent), coordinate = *index - rest * VALUE(extent);
    *index = rest;
    return coordinate;
}

// A work-group can be cut into teams that each reduce one line. A team has 2^team_bits members, which are
// 2^spacing_bits apart, so that neighbouring work-items can read neighbouring lines. With both sizes 2:
//
//     work-item   0 1 2 3 4 5 6 7
//     team        0 1 0 1 2 3 2 3
//     member      0 0 1 1 0 0 1 1
INLINE uint member_of_team(uint team_bits, uint spacing_bits) {
    return (uint)get_local_id(0) >> spacing_bits & ((1 << team_bits) - 1);
}
INLINE uint team_in_group(uint team_bits, uint spacing_bits) {
    const uint item = get_local_id(0);
    return (item >> (spacing_bits + team_bits) << spacing_bits) | (item & ((1 << spacing_bits) - 1));
}

// Conversions between floats and the bits of 16-bit ones. They round half to even.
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

// The scale and the zero point that dynamic quantization chose for a part of a product's input.
typedef struct { float scale; int zero_point; } QuantParams;

// Quantizes a number that has been divided by its scale: rounds half to even, adds the zero point and saturates.
// NaN becomes the least value.
INLINE int round_to_quantized(float scaled, int zero_point, int least, int greatest) {
    return (int)fmin(fmax(rint(scaled), (float)(least - zero_point)), (float)(greatest - zero_point)) + zero_point;
}
INLINE int round_to_quantized_i32(float scaled, int zero_point) {
    return convert_int_sat((long)fmin(fmax(rint(scaled), -0x1p33f), 0x1p33f) + zero_point);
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

// These give NaN if an operand is NaN, whereas `fmin` and `fmax` give the other operand.
#define LEAST(a, b) ((a) < (b) || (a) != (a) ? (a) : (b))
#define GREATEST(a, b) ((a) > (b) || (a) != (a) ? (a) : (b))
INLINE float clamp_keeping_nan(float x, float least, float greatest) {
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

// These are as accurate as `exp2` and `/`, but take subnormal numbers for zero, which makes each one instruction.
#if PTX
INLINE float quick_exp2(float x) { __asm__("ex2.approx.ftz.f32 %0, %0;" : "+f"(x)); return x; }
INLINE float quick_reciprocal(float x) { __asm__("rcp.approx.ftz.f32 %0, %0;" : "+f"(x)); return x; }
#else
INLINE float quick_exp2(float x) { return exp2(x); }
INLINE float quick_reciprocal(float x) { return 1.0f / x; }
#endif

// x times the normal distribution's integral up to x. Drivers' `erfc` branches, and takes longer than the product
// whose epilogue it is in. So the tail beyond |x| is taken as t * 2^(P(t)) * exp(-x²/2) for t = 1 / (1 + |x|/4),
// where P is a minimax polynomial that leaves a relative error of 1.6e-7.
INLINE float gelu(float x) {
    const float t = quick_reciprocal(mad(fabs(x), 0.25f, 1.0f));
    float p = mad(t, -0.327759624f, 1.81772959f);
    p = mad(t, mad(t, mad(t, p, -3.81843305f), 3.77434659f), -2.16995907f);
    p = mad(t, mad(t, mad(t, mad(t, p, 1.14245903f), 0.442454100f), 1.46614778f), -3.32698536f);
    const float tail = t * quick_exp2(mad(x * x, -0.5f * M_LOG2E_F, p));
    return x * (x < 0.0f ? tail : 1.0f - tail);
}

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

// Integer division that cannot trap, for `long` and `ulong`. Division by zero gives zero. ROUNDED_UP says whether
// QUOTIENT, which rounds towards zero, lies above the exact quotient.
#define IS_MINUS_ONE(b) ((b) < 0 && (b) == -1)
#define QUOTIENT(a, b) ((b) == 0 ? 0 : IS_MINUS_ONE(b) ? -(ulong)(a) : (ulong)((a) / (b)))
#define REMAINDER(a, b) ((b) == 0 || IS_MINUS_ONE(b) ? 0 : (a) % (b))
#define ROUNDED_UP(a, b) (REMAINDER(a, b) != 0 && ((a) < 0) != ((b) < 0))

// By repeated squaring. It wraps.
INLINE ulong power(ulong base, ulong exponent) {
    ulong product = 1;
    for (; exponent; exponent >>= 1, base *= base) product *= exponent & 1 ? base : 1;
    return product;
}

