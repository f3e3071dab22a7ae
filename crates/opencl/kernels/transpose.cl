// Transposes matrices through square tiles of local memory, so that both reads and writes are contiguous.
//
// Work-groups are numbered as [matrix][row_tiles][column_tiles], and each moves one tile, STEP lines of it at a
// time. Neighbouring work-items read along a row of x, and later write along a column. The epilogue has one lane.
//
// Macros
//   TILE                       the side of a tile
// Arguments
//   x, rows, columns           the input, and the size of one of its matrices
//   x_pitch, y_pitch           the distance between rows in x, and between columns in the output
//   x_matrix(i), y_matrix(i)   where matrix i starts in x, and in the output

#define STEP (GROUP / TILE)

KERNEL {
    // The extra column puts the elements of a column in different banks.
    local x_stored tile[TILE][TILE + 1];
    const uint along = get_local_id(0) % TILE, first = get_local_id(0) / TILE;
    uint matrix = get_group_id(0);
    const uint left = pop_coordinate(&matrix, column_tiles) * TILE, top = pop_coordinate(&matrix, row_tiles) * TILE;

    // Beyond the edges, the last element is read again: without branches, all loads can be in flight at once.
    const uint from = x_matrix(matrix) + min(left + along, (uint)columns - 1);
    x_stored elements[TILE / STEP];
    UNROLL for (uint i = 0; i < TILE / STEP; i++) {
        elements[i] = x[from + min(top + first + i * STEP, (uint)rows - 1) * x_pitch];
    }
    UNROLL for (uint i = 0; i < TILE / STEP; i++) tile[first + i * STEP][along] = elements[i];
    barrier(CLK_LOCAL_MEM_FENCE);

    const uint to = y_matrix(matrix) + top + along;
    if (top + along < rows) {
        UNROLL for (uint i = 0; i < TILE / STEP; i++) {
            const uint column = first + i * STEP;
            const Result element = tile[along][column];
            if (left + column < columns) RUN_EPILOGUE(to + (left + column) * y_pitch, &element);
        }
    }
}
