// Adds up the sums of a product whose depth `gemm.cl` split into parts. The order is fixed, so results repeat.
//
// Each work-item makes WIDTH neighbouring outputs, and runs the product's epilogue on them.
//
// Arguments
//   x              the partial sums, as [parts][count] vectors
//   parts, count

KERNEL {
    if (get_global_id(0) >= count) return;
    const uint index = get_global_id(0) * WIDTH;
    Fetched fetched;
    epilogue_fetch(ARGUMENTS, index, &fetched);
    Result sums[WIDTH];
    EACH_LANE sums[lane] = 0;
    UNROLL_BY_FOUR for (uint part = 0; part < parts; part++) {
        x_vector terms;
        terms.bits = LOAD(x, part * count * WIDTH + index);
        EACH_LANE sums[lane] += terms.lanes[lane];
    }
    epilogue_finish(ARGUMENTS, index, &fetched, sums);
}
