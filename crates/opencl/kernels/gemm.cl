// Matrix products and convolutions: y[row][column] is the sum over the depth of x[row] times w[column].
//
// Both operands have their depth contiguous, in chunks of 16 bytes. A work-group makes one tile of the output. At
// each step it copies TILE_DEPTH chunks of the tile's rows and columns to local memory, and multiplies them.
//
//                                       w  +--------------------+
//                                          |        ####        |  TILE_DEPTH chunks: this step
//                                          |        ....        |
//                                          +--------------------+
//     x   depth ->                      y        TILE_COLUMNS
//     +--------------------+               +--------------------+
//     |                    |               |        +--+        |
//     |####................|     TILE_ROWS |        |  |        |  one work-group. Each of its work-items holds
//     |####................|               |        +--+        |  ITEM_ROWS by ITEM_COLUMNS sums in registers
//     +--------------------+               +--------------------+
//
// Local memory is a ring of STAGES buffers, so that later steps are copied while one is multiplied. A buffer has a
// slot of TILE_DEPTH chunks for each row of the tile, and then one for each column:
//
//     | row 0 | row 1 | ... | row TILE_ROWS - 1 | first column slot | ... | last column slot |
//
// `gemm_portable.cl`, `gemm_tensor.cl` or `gemm_warpgroup.cl` is included before this file. It says which sums a
// work-item holds (`row_of`, `column_of`) and which column is in a slot (`column_in_slot`), and it has `multiply`.
//
// Work-groups are numbered as [matrix][part][row tile][column tile]. The epilogue takes WIDTH columns of a row.
//
// Macros
//   TILE_ROWS, TILE_COLUMNS, TILE_DEPTH, ITEM_ROWS, ITEM_COLUMNS, STAGES
//   IN_BACKGROUND            whether there are `start_multiplying` and `await_sums`, in place of `multiply`
//   SPLIT                    whether `parts` groups share a tile's depth. `combine.cl` then adds their sums up
//   WINDOWED                 whether a row is an output pixel, whose depth is gathered from under a window
//   HAS_WEIGHT_ZERO_POINTS   whether `w_zero_points` has one for each column, to be subtracted from the weights
// Arguments
//   x, w, rows, columns      the operands, and the rows and columns of one matrix of the output
//   depth, steps             the chunks of a sum, and the steps of one part
//   row_tiles, column_tiles, parts
//   x_matrix(i), x_pitch     where matrix i starts in x, and the distance between rows, in chunks
//   w_matrix(i)              the first column of matrix i in w
//   y_matrix, y_pitch        the distances between the output's matrices and between its rows, in elements
//   part_size                the distance between the sums of two parts
// With WINDOWED
//   TRANSPOSED               whether it is a transposed convolution
//   ZERO_POINT(image)        the byte that pads an image
//   channels, taps_x         the chunks of one tap, and the window's width
//   inputs_x, outputs_x, stride_x, dilation_x, before_x (the padding), and the same with _y

// The group copies a step in COPIES passes, of which the first X_COPIES fill the rows' slots. In each pass, a
// work-item copies one chunk.
#define SLOTS_PER_PASS (GROUP / TILE_DEPTH)
#define X_COPIES (TILE_ROWS / SLOTS_PER_PASS)
#define COPIES (X_COPIES + TILE_COLUMNS / SLOTS_PER_PASS)
#define STAGE_SIZE (COPIES * GROUP)

// COPY starts copy i into a stage: of the chunk at `from` if that exists and is `wanted`, or else of the word
// `padding` four times. That is zero unless PADS, as it may be for the bytes under a window.
#if PTX >= 80
// Copies go straight to local memory. The first-level cache helps where windows overlap, or steps share its lines.
#define COPY(i, stage, wanted, from, PADS, padding) { \
    local uint4* to = &destination[(stage) * STAGE_SIZE + (i) * GROUP]; \
    const bool is_read = origins->exists[i] & (wanted); \
    if (PADS && !is_read) *to = (uint4)(padding); \
    else if ((WINDOWED && i < X_COPIES) || TILE_DEPTH < 8) COPY_ASYNC("ca", to, from, is_read); \
    else COPY_ASYNC("cg", to, from, is_read); \
}
#define LAND_COPIES(stage)
#else
// Copies wait in registers while the step before is multiplied, and LAND_COPIES then stores them.
#define COPY(i, stage, wanted, from, PADS, padding) \
    in_flight[i] = origins->exists[i] & (wanted) ? *(from) : (uint4)(padding);
#define LAND_COPIES(stage) \
    UNROLL for (int i = 0; i < COPIES; i++) destination[(stage) * STAGE_SIZE + i * GROUP] = in_flight[i]
#endif
#if defined(TERMS_U8) || defined(TERMS_I8)
#define PADS_WINDOW true
#else
#define PADS_WINDOW false
#endif

// Where a work-item's copies come from, apart from what changes with each step.
typedef struct {
    // The first chunk of the row or column.
    uint starts[COPIES];
    // Beyond the last row or column nothing is read.
    bool exists[COPIES];
#if WINDOWED
    // Where the window lies in the input.
    int tops[X_COPIES], lefts[X_COPIES];
    // A word of elements that stand for zero.
    uint padding[X_COPIES];
#endif
} CopyOrigins;

INLINE void find_origins(PARAMETERS, uint matrix, uint first_row, uint first_column, CopyOrigins* origins) {
    const uint slot = get_local_id(0) / TILE_DEPTH;
    UNROLL for (int i = 0; i < X_COPIES; i++) {
        origins->exists[i] = first_row + slot + i * SLOTS_PER_PASS < rows;
        uint row = min(first_row + slot + i * SLOTS_PER_PASS, (uint)rows - 1);
#if WINDOWED
        origins->lefts[i] = pop_coordinate(&row, outputs_x) * (TRANSPOSED ? 1 : VALUE(stride_x)) - before_x;
        origins->tops[i] = pop_coordinate(&row, outputs_y) * (TRANSPOSED ? 1 : VALUE(stride_y)) - before_y;
        origins->padding[i] = (uchar)ZERO_POINT(row) * 0x01010101u;
        row *= inputs_y * inputs_x;
        if (!TRANSPOSED) row += origins->tops[i] * inputs_x + origins->lefts[i];
#endif
        origins->starts[i] = x_matrix(matrix) + row * x_pitch;
    }
    UNROLL for (int i = 0; i < COPIES - X_COPIES; i++) {
        const uint column = first_column + column_in_slot(slot + i * SLOTS_PER_PASS);
        origins->exists[X_COPIES + i] = column < columns;
        origins->starts[X_COPIES + i] = (w_matrix(matrix) + column) * depth;
    }
}

// Starts the copies for one step. `destination` is the work-item's first chunk in the first stage.
INLINE void start_copies(
    PARAMETERS, const CopyOrigins* origins, uint step, uint stage, local uint4* destination, uint4* in_flight
) {
    const uint chunk = step * TILE_DEPTH + get_local_id(0) % TILE_DEPTH;
    const bool within = chunk < depth;
#if WINDOWED
    uint tap = chunk;
    const uint channel = pop_coordinate(&tap, channels);
    const int across = pop_coordinate(&tap, taps_x) * dilation_x, down = tap * dilation_y;
    UNROLL for (int i = 0; i < X_COPIES; i++) {
#if TRANSPOSED
        // A tap reads an input pixel only if the stride divides its position.
        const int top = origins->tops[i] - down, left = origins->lefts[i] - across;
        uint at_y = max(top, 0), at_x = max(left, 0);
        const bool is_on_stride =
            (pop_coordinate(&at_y, stride_y) | pop_coordinate(&at_x, stride_x)) == 0 && (top | left) >= 0;
        const uint pixel = at_y * inputs_x + at_x;
#else
        const uint at_y = origins->tops[i] + down, at_x = origins->lefts[i] + across,
                   pixel = down * inputs_x + across;
        const bool is_on_stride = true;
#endif
        // A negative position has wrapped to a large one, so one comparison checks both ends.
        COPY(i, stage, within & is_on_stride & (at_y < inputs_y) & (at_x < inputs_x),
            x + (origins->starts[i] + (pixel * x_pitch + channel)), PADS_WINDOW, within ? origins->padding[i] : 0)
    }
#else
    UNROLL for (int i = 0; i < X_COPIES; i++) COPY(i, stage, within, x + (origins->starts[i] + chunk), false, 0)
#endif
    UNROLL for (int i = X_COPIES; i < COPIES; i++)
        COPY(i, stage, within, w + (origins->starts[i] + chunk), false, 0)
}

KERNEL {
#if IN_BACKGROUND
    // The tensor cores undo the swizzle by the bits of an address.
    local uint4 stages[STAGES * STAGE_SIZE] __attribute__((aligned(1024)));
#else
    local uint4 stages[STAGES * STAGE_SIZE];
#endif
    uint matrix = get_group_id(0);
    const uint first_column = pop_coordinate(&matrix, column_tiles) * TILE_COLUMNS;
    const uint first_row = pop_coordinate(&matrix, row_tiles) * TILE_ROWS;
    const uint part = SPLIT ? pop_coordinate(&matrix, parts) : 0;
    const uint first = part * steps, end = min(first + steps, ((uint)depth + TILE_DEPTH - 1) / TILE_DEPTH);

    // Start the copies for all stages but one.
    CopyOrigins origins;
    find_origins(ARGUMENTS, matrix, first_row, first_column, &origins);
    local uint4* destination = stages + chunk_at(get_local_id(0) / TILE_DEPTH, get_local_id(0) % TILE_DEPTH);
    uint4 in_flight[COPIES];
    UNROLL for (uint stage = 0; stage < STAGES - 1; stage++) {
        if (first + stage < end) {
            start_copies(ARGUMENTS, &origins, first + stage, stage, destination, in_flight);
            LAND_COPIES(stage);
        }
        COMMIT_COPIES;
    }

    Sums sums;
    UNROLL for (int i = 0; i < ITEM_ROWS; i++) {
        sums.x_sum[i] = 0;
        UNROLL for (int j = 0; j < ITEM_COLUMNS; j++) sums.at[i][j] = 0;
    }
    // Multiply the stage that is ready, while the one that was multiplied last is filled again.
    uint ready = 0, vacant = STAGES - 1;
    _Pragma("unroll 1") for (uint step = first; step < end; step++) {
        local const uint4 *x_slots = stages + ready * STAGE_SIZE, *w_slots = x_slots + TILE_ROWS * TILE_DEPTH;
        AWAIT_COPIES(STAGES - 2);
        barrier(CLK_LOCAL_MEM_FENCE);
#if IN_BACKGROUND
        start_multiplying(x_slots, w_slots, &sums);
#endif
        const bool more = step + STAGES - 1 < end;
        if (more) start_copies(ARGUMENTS, &origins, step + STAGES - 1, vacant, destination, in_flight);
        COMMIT_COPIES;
#if IN_BACKGROUND
        await_sums(&sums);
#else
        multiply(x_slots, w_slots, &sums);
#endif
        if (more) LAND_COPIES(vacant);
        vacant = ready;
        ready = ready == STAGES - 1 ? 0 : ready + 1;
    }

#if HAS_WEIGHT_ZERO_POINTS
    // The sum of x * (w - zero_point) is that of x * w, less zero_point times that of x.
    UNROLL for (int j = 0; j < ITEM_COLUMNS; j++) {
        const uint zero_point = w_zero_points[w_matrix(matrix) + min(first_column + column_of(j), (uint)columns - 1)];
        UNROLL for (int i = 0; i < ITEM_ROWS; i++) sums.at[i][j] -= zero_point * sums.x_sum[i];
    }
#endif
    // Hand the sums to the epilogue in runs of WIDTH columns, numbered down each column first. The loads for a batch
    // of runs go out together, before the first store. Beyond the edge, those of the last row or column are repeated.
#define RUNS (ITEM_ROWS * ITEM_COLUMNS / WIDTH)
#define EACH_RUN_OF_BATCH UNROLL for (int run = batch; run < batch + 4 && run < RUNS; run++)
    const uint origin = part * part_size + matrix * y_matrix;
    UNROLL for (int batch = 0; batch < RUNS; batch += 4) {
        Fetched fetched[4];
        EACH_RUN_OF_BATCH {
            const uint row = min(first_row + row_of(run % ITEM_ROWS), (uint)rows - 1);
            const uint column = min(first_column + column_of(run / ITEM_ROWS * WIDTH), (uint)columns - WIDTH);
            epilogue_fetch(ARGUMENTS, origin + row * y_pitch + column, &fetched[run - batch]);
        }
        EACH_RUN_OF_BATCH {
            const int i = run % ITEM_ROWS, j = run / ITEM_ROWS * WIDTH;
            const uint row = first_row + row_of(i), column = first_column + column_of(j);
            if (row < rows && column < columns)
                epilogue_finish(ARGUMENTS, origin + row * y_pitch + column, &fetched[run - batch], &sums.at[i][j]);
        }
    }
}
