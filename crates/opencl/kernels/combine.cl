// Adds up the `parts` of a split product, each of which is `count` vectors, in a fixed order.

KERNEL {
    if (get_global_id(0) >= count) return;
    const uint index = get_global_id(0) * WIDTH;
    Operands operands;
    fetch(ARGUMENTS, index, &operands);
    Result sums[WIDTH] = {0};
    UNROLL_BY_FOUR for (uint part = 0; part < parts; part++) {
        x_vector terms;
        terms.bits = LOAD(x, part * count * WIDTH + index);
        EACH_LANE sums[lane] += terms.lanes[lane];
    }
    finish(ARGUMENTS, index, &operands, sums);
}
