// The instructions with which a warp of 32 work-items uses NVIDIA's tensor cores.
//
// One `mma` takes 16 rows by 8 columns by two chunks of 16 bytes, whatever the type. In it, the warp is 8 by 4
// work-items, each of which gets two neighbouring columns of two rows that are 8 apart.
//
// Macros
//   TERMS_F16, TERMS_BF16, TERMS_U8 or TERMS_I8   the type of x. Weights that are bytes are signed
//   PTX_TERMS                                     "f", "bf", "u" or "s", as PTX names that type

INLINE uint in_warp() { return (uint)get_local_id(0) % 32; }

#define LOAD_BLOCKS(MODIFIER, chunk) \
    uint a, b, c, d; \
    __asm__ volatile("ldmatrix.sync.aligned.m8n8.x4" MODIFIER ".shared.b16 {%0, %1, %2, %3}, [%4];" \
        : "=r"(a), "=r"(b), "=r"(c), "=r"(d) : "r"((uint)(size_t)chunk) : "memory"); \
    return (uint4)(a, b, c, d)

// Reads four blocks of eight chunks, each work-item naming one chunk.
INLINE uint4 load_blocks(local const uint4* chunk) { LOAD_BLOCKS("", chunk); }
// The same, and transposes each block as 8 by 8 terms of 16 bits.
INLINE uint4 load_transposed_blocks(local const uint4* chunk) { LOAD_BLOCKS(".trans", chunk); }

#if defined(TERMS_U8) || defined(TERMS_I8)
#define MMA "mma.sync.aligned.m16n8k32.row.col.s32." PTX_TERMS "8.s8.s32"
#define SUM "+r"
#else
#define MMA "mma.sync.aligned.m16n8k16.row.col.f32." PTX_TERMS "16." PTX_TERMS "16.f32"
#define SUM "+f"
#endif

// Adds to a work-item's pair of sums in the upper eight rows, and to its pair in the lower eight.
INLINE void mma(uint4 x, uint2 w, Result* upper, Result* lower) {
    __asm__ volatile(MMA " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
        : SUM(upper[0]), SUM(upper[1]), SUM(lower[0]), SUM(lower[1])
        : "r"(x.x), "r"(x.y), "r"(x.z), "r"(x.w), "r"(w.x), "r"(w.y));
}

