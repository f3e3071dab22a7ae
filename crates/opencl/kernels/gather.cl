// Gathers slices or elements of x at positions that another tensor gives.
//
// Each of `count` work-items makes one vector of WIDTH outputs, in the output's order. An index that is out of range
// gives zeros.
//
// Macros
//   IN_BLOCKS        whether x is the weights of `block_weights.cl`, which are unpacked to floats
//   and those of `places.cl`
// Arguments
//   x                the data, unless it is in blocks
//   line_len, inner  for data in blocks: it stands for [outer, line_len, inner], whose axis 1 runs along the lines

KERNEL {
    if (get_global_id(0) >= count) return;
    const uint index = get_global_id(0) * WIDTH, at = PLACE_OF(index);
#if IN_BLOCKS
    float weights[WIDTH];
    EACH_LANE {
        uint outer = at + lane;
        const uint column = pop_coordinate(&outer, inner), position = pop_coordinate(&outer, line_len);
        weights[lane] = at == NOWHERE ? 0.0f : weight_at(ARGUMENTS, outer * VALUE(inner) + column, position);
    }
    RUN_EPILOGUE(index, weights);
#else
    x_vector elements;
    elements.bits = 0;
    if (at != NOWHERE) elements.bits = LOAD(x, at);
    RUN_EPILOGUE(index, elements.lanes);
#endif
}
