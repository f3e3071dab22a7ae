// Multiplies a tile of `gemm.cl` on ordinary arithmetic units.
//
// Work-items form a rectangle of DOWN by ACROSS, both multiples of eight unless TILE_DEPTH is 1. Each has rows that
// are DOWN apart, and runs of four columns that are 4 * ACROSS apart. So work-item (0, 0) holds the sums that
// are marked:
//
//                column 0     4 * ACROSS
//     row 0      ####.........####.........
//                ..........................
//     row DOWN   ####.........####.........
//                ..........................
//
// Macros, besides those of `gemm.cl`
//   TERMS_F32, TERMS_F16, TERMS_BF16, TERMS_U8 or TERMS_I8   the type of x. Weights that are bytes are signed
//   PTX_TERMS                                                "u" or "s" for bytes, as PTX names their type

#define DOWN (TILE_ROWS / ITEM_ROWS)
#define ACROSS (TILE_COLUMNS / ITEM_COLUMNS)

// A work-item's position in the rectangle.
// Pairs of neighbours share columns and alternate ones share rows, which halves the reads of local memory.
INLINE uint down() { const uint item = get_local_id(0); return item / (2 * ACROSS) * 2 + item % 2; }
INLINE uint across() { return (uint)get_local_id(0) / 2 % ACROSS; }

// The row and the column in the tile of a work-item's sum at[i][j].
INLINE uint row_of(uint i) { return down() + i * DOWN; }
INLINE uint column_of(uint j) { return (j / 4 * ACROSS + across()) * 4 + j % 4; }
// Columns are dealt to the slots so that a work-item's are ACROSS slots apart.
INLINE uint column_in_slot(uint slot) {
    return (slot / ACROSS / 4 * ACROSS + slot % ACROSS) * 4 + slot / ACROSS % 4;
}

// A chunk as TERMS terms: floats, or words of four bytes.
#if defined(TERMS_F16) || defined(TERMS_BF16)
#define TERMS 8
#else
#define TERMS 4
#endif
typedef struct { Result terms[TERMS]; } Chunk;

INLINE void unpack(uint4 bits, Chunk* chunk) {
#if defined(TERMS_F32)
    vstore4(as_float4(bits), 0, chunk->terms);
#elif defined(TERMS_F16)
    vstore8(vload_half8(0, (const half*)&bits), 0, chunk->terms);
#elif defined(TERMS_BF16)
    vstore8(as_float8((uint8)(bits << 16, bits & 0xffff0000)), 0, chunk->terms);
#else
    vstore4(bits, 0, chunk->terms);
#endif
}

// Adds the product of two floats, or the four products of two words of bytes.
INLINE Result add_product(Result x, Result w, Result sum) {
#if !defined(TERMS_U8) && !defined(TERMS_I8)
    return mad(x, w, sum);
#elif PTX >= 61
    __asm__("dp4a." PTX_TERMS "32.s32 %0, %1, %2, %0;" : "+r"(sum) : "r"(x), "r"(w));
    return sum;
#else
#ifdef TERMS_U8
    const int4 products = convert_int4(as_uchar4(x)) * convert_int4(as_char4(w));
#else
    const int4 products = convert_int4(as_char4(x)) * convert_int4(as_char4(w));
#endif
    return sum + (products.x + products.y + products.z + products.w);
#endif
}

// Adds one step to a work-item's sums. x and w are the slots of a stage.
INLINE void multiply(local const uint4* x, local const uint4* w, Sums* sums) {
#if PTX
    UNROLL
#else
    _Pragma("unroll 1")
#endif
    for (uint c = 0; c < TILE_DEPTH; c++) {
        Chunk rows[ITEM_ROWS];
        UNROLL for (int i = 0; i < ITEM_ROWS; i++) {
            unpack((x + chunk_at(down(), c))[i * DOWN * TILE_DEPTH], &rows[i]);
#if HAS_WEIGHT_ZERO_POINTS
            // Multiplying by four ones adds up the bytes.
            UNROLL for (int t = 0; t < TERMS; t++)
                sums->x_sum[i] = add_product(rows[i].terms[t], 0x01010101, sums->x_sum[i]);
#endif
        }
        UNROLL for (int j = 0; j < ITEM_COLUMNS; j++) {
            Chunk column;
            unpack((w + chunk_at(across(), c))[j * ACROSS * TILE_DEPTH], &column);
            UNROLL for (int t = 0; t < TERMS; t++) {
                UNROLL for (int i = 0; i < ITEM_ROWS; i++) {
                    sums->at[i][j] = add_product(rows[i].terms[t], column.terms[t], sums->at[i][j]);
                }
            }
        }
    }
}

