// Multiplies a tile of `gemm.cl` on Hopper's tensor cores, which read local memory themselves and work in the
// background.
//
// Four warps make a warpgroup, and one `wgmma` of theirs takes 64 rows by all columns of the tile by two chunks. Each
// warp gets 16 of those rows, whose sums lie as in `gemm_tensor.cl`. The tile's warpgroups lie one below the other.
// TILE_DEPTH is 8, at which `chunk_at` is the swizzle that the hardware expects.
//
// Macros, besides those of `gemm.cl`
//   PTX_TERMS             "f" or "bf", as PTX names the type of the terms
//   WGMMA_SHAPE           such as "m64n128k16"
//   WGMMA_OPERANDS        the operands' numbers in the assembly text: the sums in braces, and then two descriptors
//   EACH_PAIR(DO, i)      DO(i, 0), DO(i, 2) and so on, for each pair of a work-item's columns

#define WARPGROUP_ROWS (32 * ITEM_ROWS)

INLINE uint warpgroup_top() { return (uint)get_local_id(0) / 128 * WARPGROUP_ROWS; }

// The row and the column in the tile of a work-item's sum at[i][j].
INLINE uint row_of(uint i) {
    const uint warp = (uint)get_local_id(0) / 32 % 4;
    return warpgroup_top() + i / 2 * 64 + warp * 16 + i % 2 * 8 + (uint)get_local_id(0) % 32 / 4;
}
INLINE uint column_of(uint j) { return j / 8 * 32 + (uint)get_local_id(0) % 4 * 8 + j % 8; }
INLINE uint column_in_slot(uint slot) { return column_for_tensor_cores(slot); }

// Tells the tensor cores where an operand is: its address and the distance between blocks of eight slots, both in
// chunks, and that it is swizzled in lines of 128 bytes.
INLINE ulong descriptor(local const uint4* first_slot) {
    const uint address = (uint)(size_t)first_slot / 16 & 0x3fff, swizzle = 1 << 30;
    return upsample(swizzle | 8 * TILE_DEPTH, address);
}

#define SUM_OPERANDS(i, j) \
    "+f"(sums->at[i][j]), "+f"(sums->at[i][j + 1]), "+f"(sums->at[i + 1][j]), "+f"(sums->at[i + 1][j + 1])

// Starts to add one step to the sums. x and w are the slots of a stage.
//
// PTX's memory model asks for a `fence.proxy.async` between writing those and this. It is left out, as Triton does
// in such loops: only asynchronous copies write them, which have landed once they are waited for, and the fence would
// wait for the later steps' copies too. An ordinary store to a stage would need it.
INLINE void start_multiplying(local const uint4* x, local const uint4* w, Sums* sums) {
    const ulong rows = descriptor(x + warpgroup_top() * TILE_DEPTH), columns = descriptor(w);
    __asm__ volatile("wgmma.fence.sync.aligned;" ::: "memory");
    UNROLL for (uint c = 0; c < TILE_DEPTH; c += 2) {
        UNROLL for (int i = 0; i < ITEM_ROWS; i += 2) {
            // The numbers at the end add to the sums, and neither negate nor transpose an operand.
            __asm__ volatile("wgmma.mma_async.sync.aligned." WGMMA_SHAPE ".f32." PTX_TERMS "16." PTX_TERMS "16 "
                WGMMA_OPERANDS ", 1, 1, 1, 0, 0;"
                : EACH_PAIR(SUM_OPERANDS, i) : "l"(rows + i * 32 * TILE_DEPTH + c), "l"(columns + c));
        }
    }
    __asm__ volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

// Waits for that step. The empty statements keep the compiler from reading a sum before that.
INLINE void await_sums(Sums* sums) {
    __asm__ volatile("wgmma.wait_group.sync.aligned 0;" ::: "memory");
    UNROLL for (int i = 0; i < ITEM_ROWS; i += 2) __asm__ volatile("" : EACH_PAIR(SUM_OPERANDS, i));
}

