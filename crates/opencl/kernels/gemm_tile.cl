// What `gemm.cl` shares with its three ways of multiplying. It is included first, and expects the macros of
// `gemm.cl`.

// A work-item's sums. Integer ones wrap. `x_sum` adds up each row of x alone, for HAS_WEIGHT_ZERO_POINTS.
typedef struct {
    Result at[ITEM_ROWS][ITEM_COLUMNS];
    Result x_sum[ITEM_ROWS];
} Sums;

// Where a slot's chunk lies in a stage. The chunks of each slot are permuted (swizzled), so that the same chunk of
// eight neighbouring slots lies in different banks. Slots that are a multiple of eight apart are permuted alike.
INLINE uint chunk_at(uint slot, uint chunk) {
    return slot * TILE_DEPTH + (chunk ^ (slot / (8 / TILE_DEPTH) % TILE_DEPTH));
}

// The tile's column that is in a slot, for tensor cores. They give a work-item two of each eight slots, so columns
// are dealt out such that four of its pairs make a run of eight.
INLINE uint column_for_tensor_cores(uint slot) {
    return slot / 32 * 32 + slot / 2 % 4 * 8 + slot / 8 % 4 * 2 + slot % 2;
}

