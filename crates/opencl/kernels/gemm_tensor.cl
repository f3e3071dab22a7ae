// Multiplies a tile of `gemm.cl` on NVIDIA's tensor cores.
//
// The tile is cut into rectangles of WARP_ROWS by WARP_COLUMNS, one for each warp of 32 work-items. Four `mma`s
// side by side give work-item 0 these sums:
//
//                column 0                        32
//     row 0      ########........................
//                ................................
//     row 8      ########........................
//                ................................
//
// It expects the macros of `gemm.cl` and `mma.cl`.

#define WARP_ROWS (8 * ITEM_ROWS)
#define WARP_COLUMNS (4 * ITEM_COLUMNS)

INLINE uint warp_top() { return (uint)get_local_id(0) / 32 / (TILE_COLUMNS / WARP_COLUMNS) * WARP_ROWS; }
INLINE uint warp_left() { return (uint)get_local_id(0) / 32 % (TILE_COLUMNS / WARP_COLUMNS) * WARP_COLUMNS; }

// The row and the column in the tile of a work-item's sum at[i][j].
INLINE uint row_of(uint i) { return warp_top() + in_warp() / 4 + i * 8; }
INLINE uint column_of(uint j) { return warp_left() + j / 8 * 32 + in_warp() % 4 * 8 + j % 8; }
INLINE uint column_in_slot(uint slot) { return column_for_tensor_cores(slot); }

// Adds one step to a work-item's sums. x and w are the slots of a stage.
INLINE void multiply(local const uint4* x, local const uint4* w, Sums* sums) {
    const uint item = in_warp();
    UNROLL for (uint c = 0; c < TILE_DEPTH; c += 2) {
        uint4 rows[ITEM_ROWS / 2], columns[ITEM_COLUMNS / 4];
        local const uint4* row = x + chunk_at(warp_top() + item % 16, c + item / 16);
        local const uint4* column = w + chunk_at(warp_left() + item / 16 * 8 + item % 8, c + item / 8 % 2);
        UNROLL for (int i = 0; i < ITEM_ROWS / 2; i++) rows[i] = load_blocks(row + i * 16 * TILE_DEPTH);
        UNROLL for (int j = 0; j < ITEM_COLUMNS / 4; j++) columns[j] = load_blocks(column + j * 16 * TILE_DEPTH);

        UNROLL for (int i = 0; i < ITEM_ROWS; i += 2) {
            UNROLL for (int j = 0; j < ITEM_COLUMNS; j += 4) {
                mma(rows[i / 2], columns[j / 4].lo, &sums->at[i][j], &sums->at[i + 1][j]);
                mma(rows[i / 2], columns[j / 4].hi, &sums->at[i][j + 2], &sums->at[i + 1][j + 2]);
            }
#if HAS_WEIGHT_ZERO_POINTS
            // Multiplying by ones adds up the rows of x.
            Result upper[2] = {sums->x_sum[i], 0}, lower[2] = {sums->x_sum[i + 1], 0};
            mma(rows[i / 2], 0x01010101, upper, lower);
            sums->x_sum[i] = upper[0];
            sums->x_sum[i + 1] = lower[0];
#endif
        }
    }
}

