// Copies several parts of a concatenation into the output, through the epilogue.
//
// The output is a matrix, and each part is a band of its columns. Each of `count` work-items takes one vector of
// WIDTH elements in ITEM_ROWS rows. They are numbered as [block of rows][vectors], through this kernel's parts alone.
//
// Macros
//   EACH_PART(DO)     DO(0) DO(1) and so on
//   ITEM_ROWS
// Arguments
//   rows, y_pitch     the output's rows, and the elements in each
//   vectors           the vectors in a row of all parts together
//   x_0, x_1, ...     the parts
//   end_0, ...        the elements in a row of that part and of those before it
//   start_0, ...      its first column in the output

KERNEL {
    if (get_global_id(0) >= count) return;
    uint first_row = get_global_id(0);
    const uint position = pop_coordinate(&first_row, vectors) * WIDTH;
    first_row *= ITEM_ROWS;

    // Take each part in turn, until one reaches beyond the position.
    global const x_stored* x = x_0;
    uint begin = 0, end = 0, start = 0;
#define TAKE_IF_REACHED(i) if (position >= end) { x = x_##i; begin = end; end = end_##i; start = start_##i; }
    EACH_PART(TAKE_IF_REACHED)
    const uint column = position - begin, x_pitch = end - begin;

    x_vector elements[ITEM_ROWS];
    Fetched fetched[ITEM_ROWS];
    UNROLL for (uint i = 0; i < ITEM_ROWS; i++) {
        const uint row = min(first_row + i, (uint)rows - 1);
        elements[i].bits = LOAD(x, row * x_pitch + column);
        epilogue_fetch(ARGUMENTS, row * y_pitch + start + column, &fetched[i]);
    }
    UNROLL for (uint i = 0; i < ITEM_ROWS; i++) {
        const uint row = first_row + i;
        if (row < rows) epilogue_finish(ARGUMENTS, row * y_pitch + start + column, &fetched[i], elements[i].lanes);
    }
}
