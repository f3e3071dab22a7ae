// Matrix products and convolutions: y[row][column] is the sum over the depth of x[row] times w[column].
//
// Both operands have their depth contiguous, in chunks of 16 bytes. A work-group makes a tile of TILE_ROWS by
// TILE_COLUMNS, taking TILE_DEPTH chunks at each step through STAGES buffers in local memory. The file before
// this one says which sums a work-item holds and how it multiplies.
//
// With WINDOWED, a row is an output pixel, and its depth is gathered from the pixels under the window.
// With SPLIT, a work-group takes only `steps` steps of the depth, and `combine.cl` adds the parts up.

// Each work-item copies one chunk from each of some rows, which are PASS apart.
#define PASS (GROUP / TILE_DEPTH)
#define X_COPIES (TILE_ROWS / PASS)
#define COPIES (X_COPIES + TILE_COLUMNS / PASS)
#define STAGE_SIZE (COPIES * GROUP)

#if PTX >= 80
// Copies go straight to local memory, several steps ahead.
#define COPY(i, stage, wanted, from, otherwise) \
    if (sources->exists[i] & (wanted)) { \
        __asm__ volatile("cp.async.ca.shared.global [%0], [%1], 16;" \
            :: "r"((uint)(size_t)&mine[(stage) * STAGE_SIZE + (i) * GROUP]), "l"(from) : "memory"); \
    } else { \
        mine[(stage) * STAGE_SIZE + (i) * GROUP] = otherwise; \
    }
#define DELIVER(stage)
#define END_OF_REQUEST __asm__ volatile("cp.async.commit_group;" ::: "memory")
#define AWAIT_OLDEST __asm__ volatile("cp.async.wait_group %0;" :: "n"(STAGES - 2) : "memory")
#else
// Copies wait in registers while the step before is multiplied.
#define COPY(i, stage, wanted, from, otherwise) held[i] = sources->exists[i] & (wanted) ? *(from) : (otherwise);
#define DELIVER(stage) UNROLL for (int i = 0; i < COPIES; i++) mine[(stage) * STAGE_SIZE + i * GROUP] = held[i]
#define END_OF_REQUEST
#define AWAIT_OLDEST
#endif

// Where a work-item's copies come from.
typedef struct {
    uint starts[COPIES];
    // Beyond the last row or column nothing is read.
    bool exists[COPIES];
#if WINDOWED
    int tops[X_COPIES], lefts[X_COPIES];
    // Four elements that stand for zero.
    uint zeros[X_COPIES];
#endif
} Sources;

INLINE void locate(PARAMETERS, uint matrix, uint first_row, uint first_column, Sources* sources) {
    const uint slot = get_local_id(0) / TILE_DEPTH;
    UNROLL for (int i = 0; i < X_COPIES; i++) {
        sources->exists[i] = first_row + slot + i * PASS < rows;
        uint row = min(first_row + slot + i * PASS, (uint)rows - 1);
#if WINDOWED
        sources->lefts[i] = peel(&row, outputs_x) * (TRANSPOSED ? 1 : VALUE(stride_x)) - before_x;
        sources->tops[i] = peel(&row, outputs_y) * (TRANSPOSED ? 1 : VALUE(stride_y)) - before_y;
        sources->zeros[i] = (uchar)ZERO_POINT(row) * 0x01010101u;
        row *= inputs_y * inputs_x;
        if (!TRANSPOSED) row += sources->tops[i] * inputs_x + sources->lefts[i];
#endif
        sources->starts[i] = x_matrix(matrix) + row * x_pitch;
    }
    UNROLL for (int i = 0; i < COPIES - X_COPIES; i++) {
        const uint column = first_column + column_in_slot(slot + i * PASS);
        sources->exists[X_COPIES + i] = column < columns;
        sources->starts[X_COPIES + i] = (w_matrix(matrix) + column) * depth;
    }
}

// Starts the copies for one step.
INLINE void request(PARAMETERS, const Sources* sources, uint step, uint stage, local uint4* mine, uint4* held) {
    const uint chunk = step * TILE_DEPTH + get_local_id(0) % TILE_DEPTH;
    const bool within = chunk < depth;
#if WINDOWED
    uint tap = chunk;
    const uint channel = peel(&tap, channels);
    const int across = peel(&tap, taps_x) * dilation_x, down = tap * dilation_y;
    UNROLL for (int i = 0; i < X_COPIES; i++) {
#if TRANSPOSED
        const int top = sources->tops[i] - down, left = sources->lefts[i] - across;
        uint at_y = max(top, 0), at_x = max(left, 0);
        const bool hit = (peel(&at_y, stride_y) | peel(&at_x, stride_x)) == 0 && (top | left) >= 0;
        const uint pixel = at_y * inputs_x + at_x;
#else
        const uint at_y = sources->tops[i] + down, at_x = sources->lefts[i] + across, pixel = down * inputs_x + across;
        const bool hit = true;
#endif
        COPY(i, stage, within & hit & (at_y < inputs_y) & (at_x < inputs_x),
            x + (sources->starts[i] + (pixel * x_pitch + channel)), (uint4)(within ? sources->zeros[i] : 0))
    }
#else
    UNROLL for (int i = 0; i < X_COPIES; i++) COPY(i, stage, within, x + (sources->starts[i] + chunk), (uint4)0)
#endif
    UNROLL for (int i = X_COPIES; i < COPIES; i++) COPY(i, stage, within, w + (sources->starts[i] + chunk), (uint4)0)
}

KERNEL {
    local uint4 stages[STAGES * STAGE_SIZE];
    uint matrix = get_group_id(0);
    const uint first_column = peel(&matrix, column_tiles) * TILE_COLUMNS;
    const uint first_row = peel(&matrix, row_tiles) * TILE_ROWS;
    const uint part = SPLIT ? peel(&matrix, parts) : 0;
    const uint first = part * steps, end = min(first + steps, ((uint)depth + TILE_DEPTH - 1) / TILE_DEPTH);

    Sources sources;
    locate(ARGUMENTS, matrix, first_row, first_column, &sources);
    local uint4* mine = stages + chunk_at(get_local_id(0) / TILE_DEPTH, get_local_id(0) % TILE_DEPTH);
    uint4 held[COPIES];
    UNROLL for (uint stage = 0; stage < STAGES - 1; stage++) {
        if (first + stage < end) {
            request(ARGUMENTS, &sources, first + stage, stage, mine, held);
            DELIVER(stage);
        }
        END_OF_REQUEST;
    }

    Sums sums;
    UNROLL for (int i = 0; i < EACH_ROWS; i++) {
        sums.of_row[i] = 0;
        UNROLL for (int j = 0; j < EACH_COLUMNS; j++) sums.at[i][j] = 0;
    }
    uint ready = 0, vacant = STAGES - 1;
    _Pragma("unroll 1") for (uint step = first; step < end; step++) {
        AWAIT_OLDEST;
        barrier(CLK_LOCAL_MEM_FENCE);
        const bool more = step + STAGES - 1 < end;
        if (more) request(ARGUMENTS, &sources, step + STAGES - 1, vacant, mine, held);
        END_OF_REQUEST;
        multiply(stages + ready * STAGE_SIZE, stages + ready * STAGE_SIZE + TILE_ROWS * TILE_DEPTH, &sums);
        if (more) DELIVER(vacant);
        vacant = ready;
        ready = ready == STAGES - 1 ? 0 : ready + 1;
    }

    const uint origin = part * part_size + matrix * y_matrix;
    UNROLL for (int j = 0; j < EACH_COLUMNS; j += WIDTH) {
        const uint column = first_column + column_of(j);
        if (column >= columns) continue;
#if OFFSET_WEIGHTS
        EACH_LANE {
            const uint zero = w_zero_points[w_matrix(matrix) + column + lane];
            UNROLL for (int i = 0; i < EACH_ROWS; i++) sums.at[i][j + lane] -= zero * sums.of_row[i];
        }
#endif
        // The loads for several rows go out together, before the first store.
        UNROLL for (int batch = 0; batch < EACH_ROWS; batch += 4) {
            Operands operands[4];
            UNROLL for (int i = batch; i < batch + 4 && i < EACH_ROWS; i++) {
                const uint row = min(first_row + row_of(i), (uint)rows - 1);
                fetch(ARGUMENTS, origin + row * y_pitch + column, &operands[i - batch]);
            }
            UNROLL for (int i = batch; i < batch + 4 && i < EACH_ROWS; i++) {
                const uint row = first_row + row_of(i);
                if (row < rows) finish(ARGUMENTS, origin + row * y_pitch + column, &operands[i - batch], &sums.at[i][j]);
            }
        }
    }
}
