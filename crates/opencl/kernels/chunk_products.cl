// Multiplies chunks, the 16 bytes in which products load their operands, on ordinary arithmetic units.
//
// `gemm_portable.cl` and `gemm_registers.cl` share it.
//
// Macros
//   ITEM_ROWS, ITEM_COLUMNS                                  the sums that a work-item holds
//   TERMS_F32, TERMS_F16, TERMS_BF16, TERMS_U8 or TERMS_I8   the type of x. Weights that are bytes are signed
//   PTX_TERMS                                                "u" or "s" for bytes, as PTX names their type
//   HALF_ARITHMETIC                                          whether f16 is multiplied as it is, and not as f32
//   USE_<extension>                                          defined for the device's best dot product of bytes

// A chunk as TERMS terms: floats, pairs of halves, or words of four bytes.
#if HALF_ARITHMETIC
#pragma OPENCL EXTENSION cl_khr_fp16 : enable
typedef half2 Term;
#else
typedef Result Term;
#endif
#if (defined(TERMS_F16) || defined(TERMS_BF16)) && !HALF_ARITHMETIC
#define TERMS 8
#else
#define TERMS 4
#endif
typedef struct { Term terms[TERMS]; } Chunk;

// `vstore4` would be shorter, but Mesa keeps an array in memory once it has been written through a vector.
INLINE void unpack(uint4 bits, Chunk* chunk) {
    UNROLL for (int t = 0; t < 4; t++) {
        const uint word = t == 0 ? bits.x : t == 1 ? bits.y : t == 2 ? bits.z : bits.w;
#if HALF_ARITHMETIC
        chunk->terms[t] = as_half2(word);
#elif defined(TERMS_F32)
        chunk->terms[t] = as_float(word);
#elif defined(TERMS_F16)
        chunk->terms[2 * t] = from_f16(word);
        chunk->terms[2 * t + 1] = from_f16(word >> 16);
#elif defined(TERMS_BF16)
        chunk->terms[t] = as_float(word << 16);
        chunk->terms[t + 4] = as_float(word & 0xffff0000);
#else
        chunk->terms[t] = word;
#endif
    }
}

#if defined(TERMS_U8) || defined(TERMS_I8)
#define TERMS_ARE_BYTES 1
#ifdef TERMS_U8
#define AS_BYTES as_uchar4
#define KHRONOS_DOT dot_4x8packed_us_int
#else
#define AS_BYTES as_char4
#define KHRONOS_DOT dot_4x8packed_ss_int
#endif

#if defined(USE_cl_arm_integer_dot_product_accumulate_int8)
#pragma OPENCL EXTENSION cl_arm_integer_dot_product_accumulate_int8 : enable
#define ARM_DOT(x, w, sum) arm_dot_acc(x, w, sum)
#elif defined(USE_cl_arm_integer_dot_product_int8)
#pragma OPENCL EXTENSION cl_arm_integer_dot_product_int8 : enable
#define ARM_DOT(x, w, sum) ((uint)(sum) + (uint)arm_dot(x, w))
#endif

// Adds the four products of two words of bytes, with WEIGHT_OFFSET added to each byte of w.
INLINE uint add_product(uint x, uint w, uint sum) {
#if PTX >= 61
    __asm__("dp4a." PTX_TERMS "32.s32 %0, %1, %2, %0;" : "+r"(sum) : "r"(x), "r"(w));
    return sum;
#elif defined(ARM_DOT) && defined(TERMS_U8)
    // Arm's functions do not mix signed and unsigned bytes. Flipping the top bit of a signed one adds 128.
#define WEIGHT_OFFSET 128
    return ARM_DOT(as_uchar4(x), as_uchar4(w ^ 0x80808080), sum);
#elif defined(ARM_DOT)
    return ARM_DOT(as_char4(x), as_char4(w), as_int(sum));
#elif defined(USE_cl_khr_integer_dot_product) && defined(__opencl_c_integer_dot_product_input_4x8bit_packed)
    // The second macro is the compiler's. A driver need not declare the function for OpenCL C 1.2.
    return sum + KHRONOS_DOT(x, w);
#else
    const int4 products = convert_int4(AS_BYTES(x)) * convert_int4(as_char4(w));
    return sum + (products.x + products.y + products.z + products.w);
#endif
}
#ifndef WEIGHT_OFFSET
#define WEIGHT_OFFSET 0
#endif

// Adds the bytes of a chunk of x, by multiplying them by ones.
INLINE uint add_bytes(const Chunk* x, uint sum) {
    const uint ones = (uchar)(1 - WEIGHT_OFFSET) * 0x01010101u;
    UNROLL for (int t = 0; t < TERMS; t++) sum = add_product(x->terms[t], ones, sum);
    return sum;
}
#else
#define TERMS_ARE_BYTES 0
#define add_product mad
#endif

// Adds the products of a chunk of each of a work-item's rows and one of its column j.
INLINE void add_column(const Chunk* rows, const Chunk* column, int j, Result sums[ITEM_ROWS][ITEM_COLUMNS]) {
#if HALF_ARITHMETIC
    // Each half sums only four products, so neither its error nor its size grows with the depth.
    UNROLL for (int i = 0; i < ITEM_ROWS; i++) {
        half2 pair = rows[i].terms[0] * column->terms[0];
        UNROLL for (int t = 1; t < TERMS; t++) pair = mad(rows[i].terms[t], column->terms[t], pair);
        sums[i][j] = sums[i][j] + (float)pair.x + (float)pair.y;
    }
#else
    UNROLL for (int t = 0; t < TERMS; t++) {
        UNROLL for (int i = 0; i < ITEM_ROWS; i++)
            sums[i][j] = add_product(rows[i].terms[t], column->terms[t], sums[i][j]);
    }
#if WEIGHT_OFFSET
    UNROLL for (int i = 0; i < ITEM_ROWS; i++) sums[i][j] -= WEIGHT_OFFSET * add_bytes(&rows[i], 0);
#endif
#endif
}

