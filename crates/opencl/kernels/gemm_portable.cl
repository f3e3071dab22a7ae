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
// It expects the macros of `gemm.cl`, and `chunk_products.cl` is included before it.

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
            sums->x_sum[i] = add_bytes(&rows[i], sums->x_sum[i]);
#endif
        }
        UNROLL for (int j = 0; j < ITEM_COLUMNS; j++) {
            Chunk column;
            unpack((w + chunk_at(across(), c))[j * ACROSS * TILE_DEPTH], &column);
            add_column(rows, &column, j, sums->at);
        }
    }
}

