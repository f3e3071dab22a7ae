// Matrix products and convolutions for devices whose local memory is only global memory, such as Mali.
//
// It computes what `gemm.cl` does, from the same operands. But each work-item is on its own: it holds ITEM_ROWS by
// ITEM_COLUMNS sums, and at each step loads a chunk of each of its rows and columns straight into registers. There
// is no local memory and no barrier. Neighbouring work-items share their rows, and the cache serves them together.
//
// The `count` work-items are numbered as [matrix][part][row tile][column tile]. With WINDOWED, the rows of a tile are
// pixels on one line of an image, so that they share most of their coordinates, which would otherwise crowd the
// sums out of the registers. The row tiles are then numbered as [image][outputs_y][row_tiles].
//
// `chunk_products.cl` is included before this file.
//
// Macros
//   ITEM_ROWS, ITEM_COLUMNS
//   IN_PANELS                whether w is in panels, as `weights.rs` describes. Otherwise each column is contiguous
//   SPLIT, WINDOWED, HAS_WEIGHT_ZERO_POINTS   as in `gemm.cl`
//   LOCATE_DEFERRED_BUFFERS  must come before the epilogue's buffers are used
// Arguments
//   count
//   row_tiles                the tiles down a matrix, or with WINDOWED along a line
//   steps                    the chunks of one part
//   and the others of `gemm.cl`
// With WINDOWED
//   lines, phases            the lines of all output images; see ROW_SPACING
//   padding, longest_run     what is read outside the image: so many chunks that stand for zero
//   PADDING_PER_ZERO_POINT   whether `padding` has such a run for each of the 256 bytes, in order

// The part of the output that a work-item makes.
typedef struct {
    uint matrix, part, first_column, first_row;
    // How many of its rows there are, or more.
    int rows_left;
#if WINDOWED
    // The first row's image, and where the first tap of its window lies.
    uint image;
    int top, left;
#endif
} Tile;

#if WINDOWED && TRANSPOSED
// A tap of a transposed convolution reaches only the pixels that are a stride apart. A tile has just such pixels, so
// a tap reaches all of them or none. The tiles of a line take turns at the `phases` offsets within a stride.
#define ROW_SPACING VALUE(stride_x)
#else
#define ROW_SPACING 1
#endif

INLINE void find_tile(PARAMETERS, Tile* tile) {
    uint rest = get_global_id(0);
    tile->first_column = pop_coordinate(&rest, column_tiles) * ITEM_COLUMNS;
    uint row_tile = pop_coordinate(&rest, row_tiles);
#if WINDOWED
    const uint phase = TRANSPOSED ? pop_coordinate(&row_tile, phases) : 0;
    const uint line = pop_coordinate(&rest, lines);
    tile->image = line;
    const uint at_y = pop_coordinate(&tile->image, outputs_y), at_x = row_tile * ITEM_ROWS * ROW_SPACING + phase;
    tile->top = at_y * (TRANSPOSED ? 1 : VALUE(stride_y)) - before_y;
    tile->left = at_x * (TRANSPOSED ? 1 : VALUE(stride_x)) - before_x;
    tile->first_row = line * VALUE(outputs_x) + at_x;
    const uint pixels_left = sub_sat(VALUE(outputs_x), at_x);
    tile->rows_left = TRANSPOSED ? quotient(pixels_left + ROW_SPACING - 1, stride_x) : pixels_left;
#else
    tile->first_row = row_tile * ITEM_ROWS;
    tile->rows_left = rows - tile->first_row;
#endif
    tile->part = SPLIT ? pop_coordinate(&rest, parts) : 0;
    tile->matrix = rest;
}

// Where the first chunk of a column lies in w, the distance from there to that of the tile's column j, and the
// distance between the chunks of a column.
#if IN_PANELS
#define COLUMN_START(column) ((column) / 16 * 16 * depth + (column) / 4 % 4)
#define COLUMN_OFFSET(j) ((j) % 4 * 4 + (j) / 4)
#define CHUNK_STEP 16
#else
#define COLUMN_START(column) ((column) * depth)
// Beyond the edge, the last column is repeated.
#define COLUMN_OFFSET(j) (min((uint)(j), columns - 1 - tile->first_column) * depth)
#define CHUNK_STEP 1
#endif

// Integer sums wrap. `x_sum` adds up each row of x alone, for HAS_WEIGHT_ZERO_POINTS.
typedef struct {
    Result at[ITEM_ROWS][ITEM_COLUMNS];
    Result x_sum[ITEM_ROWS];
} Sums;

typedef global const uint4* Chunks;

// Adds `len` chunks of each row and each column to the sums, and moves the pointers past them.
INLINE void multiply(PARAMETERS, const Tile* tile, Chunks* inputs, Chunks* weights, uint len, Sums* sums) {
    _Pragma("unroll 1") for (; len > 0; len--, *weights += CHUNK_STEP) {
        Chunk chunks[ITEM_ROWS];
        UNROLL for (int i = 0; i < ITEM_ROWS; i++) {
            unpack(*inputs[i]++, &chunks[i]);
#if HAS_WEIGHT_ZERO_POINTS
            sums->x_sum[i] = add_bytes(&chunks[i], sums->x_sum[i]);
#endif
        }
        UNROLL for (int j = 0; j < ITEM_COLUMNS; j++) {
            Chunk column;
            unpack((*weights)[COLUMN_OFFSET(j)], &column);
            add_column(chunks, &column, j, sums->at);
        }
    }
}

#if WINDOWED
// From one tap to the next, the window of a transposed convolution moves backwards over the input.
#define TAP_DIRECTION (TRANSPOSED ? -1 : 1)

// Points each row at its chunks for a tap: in the `image`, or else at those `outside` it. The tap lies at `top` and
// `left` for the first row. Gives false if it misses the image for all rows.
INLINE bool find_tap(PARAMETERS, Chunks image, Chunks outside, int top, int left, uint channel, Chunks* inputs) {
#if TRANSPOSED
    // The tile's later pixels may lie inside the image although its first does not. So the division starts a whole
    // number of strides further right, where it is not negative.
    const uint strides_short = left < 0 ? quotient(VALUE(stride_x) - 1 - left, stride_x) : 0;
    uint at_y = max(top, 0), at_x = left + strides_short * VALUE(stride_x);
    const bool is_on_stride = (pop_coordinate(&at_y, stride_y) | pop_coordinate(&at_x, stride_x)) == 0 && top >= 0;
    at_x -= strides_short;
#else
    uint at_y = top, at_x = left;
    const bool is_on_stride = true;
#endif
    // A negative position has wrapped to a large one, so one comparison checks both ends.
    const bool is_on_line = is_on_stride & (at_y < inputs_y);
    UNROLL for (int i = 0; i < ITEM_ROWS; i++, at_x += TRANSPOSED ? 1 : VALUE(stride_x))
        inputs[i] = is_on_line & (at_x < inputs_x) ? image + ((at_y * inputs_x + at_x) * x_pitch + channel) : outside;
    return is_on_line;
}
#endif

KERNEL {
    if (get_global_id(0) >= count) return;
    Tile tile;
    find_tile(ARGUMENTS, &tile);
    const uint first = tile.part * steps, w_column = w_matrix(tile.matrix) + tile.first_column;
    const uint origin = tile.part * part_size + tile.matrix * y_matrix + tile.first_row * y_pitch + tile.first_column;
    Chunks inputs[ITEM_ROWS], weights = w + (COLUMN_START(w_column) + first * CHUNK_STEP);
    uint chunks_left = SPLIT ? min((uint)steps, depth - first) : depth;

    Sums sums;
    UNROLL for (int i = 0; i < ITEM_ROWS; i++) {
        sums.x_sum[i] = 0;
        UNROLL for (int j = 0; j < ITEM_COLUMNS; j++) sums.at[i][j] = 0;
    }
#if WINDOWED
    const Chunks image = x + (x_matrix(tile.matrix) + tile.image * inputs_y * inputs_x * x_pitch);
    const Chunks outside = padding + (PADDING_PER_ZERO_POINT ? (uchar)ZERO_POINT(tile.image) * longest_run : 0);
    uint tap_y = first;
    uint channel = pop_coordinate(&tap_y, channels), tap_x = pop_coordinate(&tap_y, taps_x);
    int top = tile.top + TAP_DIRECTION * tap_y * dilation_y;
    // The depth is taken in runs, each of which lies within one tap.
    while (chunks_left > 0) {
        const int left = tile.left + TAP_DIRECTION * tap_x * dilation_x;
        const bool meets_image = find_tap(ARGUMENTS, image, outside, top, left, channel, inputs);
        const uint len = min(min(VALUE(channels) - channel, chunks_left), (uint)longest_run);
        chunks_left -= len;
        channel = channel + len == VALUE(channels) ? 0 : channel + len;
        tap_x += channel == 0;
        top += tap_x == VALUE(taps_x) ? TAP_DIRECTION * dilation_y : 0;
        tap_x = tap_x == VALUE(taps_x) ? 0 : tap_x;

        // The padding of bytes is not zero, and the epilogue counts on its products.
        const uint skipped = meets_image || TERMS_ARE_BYTES ? 0 : len;
        weights += skipped * CHUNK_STEP;
        multiply(ARGUMENTS, &tile, inputs, &weights, len - skipped, &sums);
    }
#else
    // Beyond the edge, the last row is repeated.
    UNROLL for (int i = 0; i < ITEM_ROWS; i++)
        inputs[i] = x + (x_matrix(tile.matrix) + (tile.first_row + min(i, tile.rows_left - 1)) * x_pitch + first);
    multiply(ARGUMENTS, &tile, inputs, &weights, chunks_left, &sums);
#endif

    LOCATE_DEFERRED_BUFFERS
    // A compiler may decline to unroll a long epilogue. Then only this copy has to lie in memory, and not the sums.
    Result results[ITEM_ROWS][ITEM_COLUMNS];
    UNROLL for (int j = 0; j < ITEM_COLUMNS; j++) {
        UNROLL for (int i = 0; i < ITEM_ROWS; i++) results[i][j] = sums.at[i][j];
#if HAS_WEIGHT_ZERO_POINTS
        // The sum of x * (w - zero_point) is that of x * w, less zero_point times that of x.
        const uint zero_point = w_zero_points[w_column + min((uint)j, columns - 1 - tile.first_column)];
        UNROLL for (int i = 0; i < ITEM_ROWS; i++) results[i][j] -= zero_point * sums.x_sum[i];
#endif
    }
    UNROLL for (int i = 0; i < ITEM_ROWS; i++) {
        UNROLL for (int j = 0; j < ITEM_COLUMNS; j += WIDTH) {
            if (i < tile.rows_left && (j == 0 || tile.first_column + j < columns))
                RUN_EPILOGUE(origin + i * ROW_SPACING * y_pitch + j, &results[i][j]);
        }
    }
}
