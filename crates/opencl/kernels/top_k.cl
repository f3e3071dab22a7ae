// What makes a sort a TopK along the middle axis of [outer, length, inner]: its keys, and its last stage's output.
//
// Elements are only looked at as bits, so this serves f64 on any device, and subnormal numbers keep their order.
//
// Macros
//   SIGN_BIT         that of an element, or 0 for unsigned types
//   INFINITY_BITS    those of +∞. It is defined only for floats
//   and those of `sort_entries.cl`
// Arguments
//   x, inner
//   wants_greatest
//   values, indices  unless KEEPS_ENTRIES: the outputs, as [outer, kept, inner]

// Where a line has this position, in a tensor whose lines have `extent` elements.
INLINE uint index_in(PARAMETERS, uint line, uint position, uint extent) {
    const uint column = pop_coordinate(&line, inner);
    return (line * extent + position) * VALUE(inner) + column;
}

// An unsigned number that is ordered as the elements are.
INLINE Key ascending_key(Key bits) {
#ifdef INFINITY_BITS
    // Both zeros get one key, and all NaNs the greatest.
    const Key magnitude = bits & (SIGN_BIT - 1);
    return magnitude > INFINITY_BITS ? ~(Key)0 : bits & SIGN_BIT ? SIGN_BIT - magnitude : SIGN_BIT + magnitude;
#else
    return bits ^ SIGN_BIT;
#endif
}
#define KEY(line, position) \
    (ascending_key(x[index_in(ARGUMENTS, line, position, length)]) ^ (wants_greatest ? ~(Key)0 : 0))

#if !KEEPS_ENTRIES
INLINE void store_entry(PARAMETERS, uint line, uint rank, Entry entry) {
    const uint index = index_in(ARGUMENTS, line, rank, kept);
    values[index] = x[index_in(ARGUMENTS, line, position_of(entry), length)];
    indices[index] = position_of(entry);
}
#endif
