// What `gemm.cl` shares with its ways of multiplying.

// A work-item's sums. Integer ones wrap. `of_row` adds up x alone, for weights whose zero points are not zero.
typedef struct {
    Result at[EACH_ROWS][EACH_COLUMNS];
    Result of_row[EACH_ROWS];
} Sums;

// Where a chunk lies in a tile. Each slot's are shuffled so that any chunk of eight neighbouring slots is read
// from different banks. Slots that are a multiple of eight apart are shuffled alike.
INLINE uint chunk_at(uint slot, uint chunk) {
    return slot * TILE_DEPTH + (chunk ^ (slot / (8 / TILE_DEPTH) % TILE_DEPTH));
}

