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
//   STEP             the elements of x in 16 bytes
//   IN_VECTORS       whether rows are contiguous and made of whole steps. Otherwise elements are `x_step` apart
//   RAGGED           whether the last chunk of a line has padding
//   and those of `block_weights.cl`
// Arguments
//   x, x_row(i)      the input, and where row i starts
//   rows, columns, depth, slice_bits, column_tiles
//   band             the tiles in a band of rows

#define SUMS (ROWS * PANELS)
#define EACH_ROW UNROLL for (int row = 0; row < ROWS; row++)
#define EACH_PANEL UNROLL for (int panel = 0; panel < PANELS; panel++)
#define EACH_TERM UNROLL for (int term = 0; term < STEP; term++)

// The first row (x) and the first column (y) of a work-item's sums.
INLINE uint2 origin_of(PARAMETERS, uint item) {
    uint tile = (uint)get_group_id(0) * (GROUP / PANEL >> slice_bits) + (item / PANEL >> slice_bits);
    const uint in_band = pop_coordinate(&tile, band), column_tile = pop_coordinate(&tile, column_tiles);
    return (uint2)((tile * VALUE(band) + in_band) * ROWS, column_tile * PANELS * PANEL + item % PANEL);
}

// Reads a step of the row that starts at `start`. Beyond the row's end, it gives zeros.
INLINE void read_step(PARAMETERS, uint start, uint position, float* terms) {
#if IN_VECTORS
    x_vector elements;
    elements.bits = 0;
    if (!RAGGED || position < depth) elements.bits = LOAD(x, start + position);
    EACH_TERM terms[term] = x_number(elements.lanes[term]);
#else
    EACH_TERM terms[term] = position + term < depth ? x_number(x[start + (position + term) * x_step]) : 0.0f;
#endif
}

// Adds the products of one chunk of each of a work-item's lines to its sums.
INLINE void add_chunk(PARAMETERS, uint2 origin, uint chunk, float* sums) {
    // Rows and lines beyond the last repeat it, and their sums are dropped.
#define LINE min(origin.y + panel * PANEL, (uint)columns - 1)
    Chunk packed[PANELS];
    EACH_PANEL packed[panel].bits = codes[in_panels(LINE, chunk, chunks)];
    UNROLL for (int piece = 0; piece < CHUNK_CODES; piece += PIECE) {
        float2 block[PANELS];
        EACH_PANEL block[panel] = block_parameters(ARGUMENTS, LINE, chunk * CHUNK_CODES + piece);
        float unscaled[SUMS];
        EACH_ROW EACH_PANEL unscaled[row * PANELS + panel] = 0.0f;
        UNROLL for (int first = piece; first < piece + PIECE; first += STEP) {
            float levels[PANELS][STEP];
            EACH_PANEL EACH_TERM {
                const uint word = packed[panel].words[(first + term) / WORD_CODES];
                levels[panel][term] = level_of(ARGUMENTS, word, (first + term) % WORD_CODES, block[panel]);
            }
            EACH_ROW {
                float terms[STEP];
                read_step(ARGUMENTS, x_row(min(origin.x + row, (uint)rows - 1)), chunk * CHUNK_CODES + first, terms);
                EACH_PANEL EACH_TERM {
                    const int sum = row * PANELS + panel;
                    unscaled[sum] = mad(terms[term], levels[panel][term], unscaled[sum]);
                }
            }
        }
        EACH_ROW EACH_PANEL {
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
