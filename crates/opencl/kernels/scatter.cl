// A copy of x with updates, whose slices have been sorted by the places that they go to.
//
// Each of `count` work-items makes WIDTH neighbouring outputs, which lie in one slice. It searches for the updates of
// that slice, and applies them in their order. So nothing is atomic, and no two work-items write the same place.
//
// Macros
//   COMBINE(a, b)    the number that an element a and an update b give. Without it, the last update replaces a
//   Number           with COMBINE: the type of those numbers
//   x_stored_of(n)   with COMBINE: the stored element for a number
//   ROUNDS_EACH      with COMBINE: whether the number is rounded to a stored element after each update
// Arguments
//   x, updates
//   slice_len        the neighbouring elements that one index names
//   sorted, slices   an entry of `sort_entries.cl` for each slice of the updates, whose key is where it starts in x

// How many entries have a key below this one.
INLINE uint entries_below(PARAMETERS, Key key) {
    uint low = 0, high = slices;
    while (low < high) {
        const uint middle = (low + high) / 2;
        if (key_of(sorted[middle]) < key) low = middle + 1;
        else high = middle;
    }
    return low;
}

KERNEL {
    if (get_global_id(0) >= count) return;
    const uint index = get_global_id(0) * WIDTH;
    const uint start = quotient(index, slice_len) * VALUE(slice_len);
#define UPDATE(entry) LOAD(updates, position_of(sorted[entry]) * VALUE(slice_len) + index - start)
    x_vector elements;
    elements.bits = LOAD(x, index);

#ifdef COMBINE
    uint entry = entries_below(ARGUMENTS, start);
    Number totals[WIDTH];
    EACH_LANE totals[lane] = x_number(elements.lanes[lane]);
    // Elements without updates keep their bits.
    for (; entry < slices && key_of(sorted[entry]) == start; entry++) {
        updates_vector update;
        update.bits = UPDATE(entry);
        EACH_LANE {
            const Number so_far = totals[lane], operand = x_number(update.lanes[lane]);
            totals[lane] = COMBINE(so_far, operand);
            elements.lanes[lane] = x_stored_of(totals[lane]);
            if (ROUNDS_EACH) totals[lane] = x_number(elements.lanes[lane]);
        }
    }
#else
    const uint end = entries_below(ARGUMENTS, start + 1);
    if (end > 0 && key_of(sorted[end - 1]) == start) elements.bits = UPDATE(end - 1);
#endif
    RUN_EPILOGUE(index, elements.lanes);
}
