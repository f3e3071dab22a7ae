// What `gemm.cl` shares with its two ways of multiplying. It is included first, and expects the macros of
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

