// Multiplies rows of floats by weights in blocks, which it unpacks in registers. A line of weights is a column of y.
//
// A tile of y has ROWS rows, and the columns of PANELS panels. Each work-item takes one line of each of those
// panels, and every so many of its chunks: a slice. So neighbouring work-items read neighbouring chunks, and the
// same elements of x. The tile's PANEL times 2^slice_bits work-items are neighbours:
//
//     work-item   0 1 … 7   8 9 … 15   16 17 … 23   24 25 … 31        with two slices
//     line        0 1 … 7   0 1 … 7    0  1  … 7    0  1  … 7
//     slice       0         1          0            1
//     tile        0                    1
//
// At the end, the slices' sums pass through local memory and are added in order. Tiles are numbered as
// [bands][column_tiles][band], so that those which run together share both their rows and their weights.
//
// Macros
//   ROWS, PANELS
//   StoredFour       a vector of four elements of x
//   IN_VECTORS       whether rows are contiguous and made of whole such vectors. Otherwise elements are `x_step` apart
//   RAGGED           whether the last chunk of a line has padding
//   and those of `block_weights.cl`
// Arguments
//   x, x_row(i)      the input, and where row i starts
//   rows, columns, depth, slice_bits, column_tiles
//   band             the tiles in a band of rows

#define SUMS (ROWS * PANELS)
#define EACH_ROW UNROLL for (int row = 0; row < ROWS; row++)
#define EACH_PANEL UNROLL for (int panel = 0; panel < PANELS; panel++)
#if PTX
#define UNROLL_WORDS UNROLL
#else
// Unrolled, the loop over a chunk's words loads more of x ahead than a phone's GPU has registers for.
#define UNROLL_WORDS _Pragma("unroll 1")
#endif
// Scaling a piece's sum saves a multiplication for each weight, but takes twice the sums, which spill on a phone.
#if PTX || ROWS == 1
#define SCALES_EACH 0
#define PIECE_SUMS unscaled
#else
#define SCALES_EACH 1
#define PIECE_SUMS sums
#endif

// The first row (x) and the first column (y) of a work-item's sums.
INLINE uint2 origin_of(PARAMETERS, uint item) {
    uint tile = (uint)get_group_id(0) * (GROUP / PANEL >> slice_bits) + (item / PANEL >> slice_bits);
    const uint in_band = pop_coordinate(&tile, band), column_tile = pop_coordinate(&tile, column_tiles);
    return (uint2)((tile * VALUE(band) + in_band) * ROWS, column_tile * PANELS * PANEL + item % PANEL);
}

// Four elements of the row that starts at `start`. Beyond the row's end, they are zero.
INLINE float4 read_four(PARAMETERS, uint start, uint position) {
#if IN_VECTORS
    if (RAGGED && position >= depth) return 0.0f;
    // Not LOAD, whose union Mesa keeps in memory.
    const StoredFour four = *(global const StoredFour*)(x + start + position);
    return (float4)(x_number(four.x), x_number(four.y), x_number(four.z), x_number(four.w));
#else
#define TERM(i) (position + i < depth ? x_number(x[start + (position + i) * x_step]) : 0.0f)
    return (float4)(TERM(0), TERM(1), TERM(2), TERM(3));
#endif
}

// Adds the products of four elements of each row, from `position` on, with the codes from `first` on in the words.
INLINE void add_four(
    PARAMETERS, const uint* starts, uint position, const uint4* words, uint first, const float2* block, float* sums
) {
    float4 all_levels[PANELS];
#define LEVEL(i) level_of(ARGUMENTS, words[panel].x, first + i, block[panel])
    EACH_PANEL all_levels[panel] = (float4)(LEVEL(0), LEVEL(1), LEVEL(2), LEVEL(3));
    if (SCALES_EACH) EACH_PANEL all_levels[panel] *= block[panel].x;
    EACH_ROW {
        const float4 four = read_four(ARGUMENTS, starts[row], position);
        EACH_PANEL {
            const float4 levels = all_levels[panel];
            float* sum = &sums[row * PANELS + panel];
            *sum = mad(four.w, levels.w, mad(four.z, levels.z, mad(four.y, levels.y, mad(four.x, levels.x, *sum))));
        }
    }
}

// Adds the products of one chunk of each of a work-item's lines to its sums.
INLINE void add_chunk(PARAMETERS, uint2 origin, uint chunk, float* sums) {
    // Rows and lines beyond the last repeat it, and their sums are dropped.
#define LINE min(origin.y + panel * PANEL, (uint)columns - 1)
    uint starts[ROWS];
    EACH_ROW starts[row] = x_row(min(origin.x + row, (uint)rows - 1));
    uint4 words[PANELS];
    EACH_PANEL words[panel] = codes[in_panels(LINE, chunk, chunks)];
    UNROLL for (int piece = 0; piece < CHUNK_CODES; piece += PIECE) {
        const uint start = chunk * CHUNK_CODES + piece;
        float2 block[PANELS];
        EACH_PANEL block[panel] = block_parameters(ARGUMENTS, LINE, start);
        float unscaled[SUMS];
        EACH_ROW EACH_PANEL unscaled[row * PANELS + panel] = 0.0f;
        UNROLL_WORDS for (int word = 0; word < PIECE; word += WORD_CODES) {
            // Mesa would not unroll a loop over these, and its shifts would not be constants.
#define ADD_FOUR(first) \
    if (first < WORD_CODES) add_four(ARGUMENTS, starts, start + word + first, words, first, block, PIECE_SUMS)
            ADD_FOUR(0);
            ADD_FOUR(4);
            ADD_FOUR(8);
            ADD_FOUR(12);
            // An index would take the words out of their registers wherever this loop is not unrolled.
            EACH_PANEL words[panel] = words[panel].yzwx;
        }
        if (!SCALES_EACH) EACH_ROW EACH_PANEL {
            const int sum = row * PANELS + panel;
            sums[sum] = mad(unscaled[sum], block[panel].x, sums[sum]);
        }
    }
}

KERNEL {
    local float shared[SUMS][GROUP];
    const uint item = get_local_id(0), slices = 1 << slice_bits, slice = item / PANEL & (slices - 1);
    const uint2 origin = origin_of(ARGUMENTS, item);

    float sums[SUMS];
    UNROLL for (int sum = 0; sum < SUMS; sum++) sums[sum] = 0.0f;
    if (origin.x < rows) {
        for (uint chunk = slice; chunk < chunks; chunk += slices) add_chunk(ARGUMENTS, origin, chunk, sums);
    }
    UNROLL for (int sum = 0; sum < SUMS; sum++) shared[sum][item] = sums[sum];
    barrier(CLK_LOCAL_MEM_FENCE);

    // The work-items of a line share out its sums.
    for (uint sum = slice; sum < SUMS; sum += slices) {
        const uint row = origin.x + sum / PANELS, column = origin.y + sum % PANELS * PANEL;
        if (row >= rows || column >= columns) continue;
        Fetched fetched;
        epilogue_fetch(ARGUMENTS, row * columns + column, &fetched);
        float total = 0.0f;
        UNROLL_BY_FOUR for (uint other = 0; other < slices; other++) {
            total += shared[sum][item - slice * PANEL + other * PANEL];
        }
        epilogue_finish(ARGUMENTS, row * columns + column, &fetched, &total);
    }
}
