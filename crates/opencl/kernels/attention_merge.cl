// Merges the parts of an attention whose keys `attention_row.cl` split. The order is fixed, so results repeat.
//
// Each of `count` work-items makes WIDTH features of a row. They are numbered as [sequence][row][vectors].
//
// Arguments, besides those of `attention.cl`
//   partial_sums, partial_totals, output_count, parts   as `attention_row.cl` has them
//   row_count, vectors

KERNEL {
    if (get_global_id(0) >= count) return;
    uint index = get_global_id(0);
    const uint feature = pop_coordinate(&index, vectors) * WIDTH, row_index = pop_coordinate(&index, row_count);
    Sequence sequence;
    Row row;
    FIND_SEQUENCE(index, &sequence);
    find_row(ARGUMENTS, &sequence, row_index, &row);

    global const float2* totals = partial_totals + row.output / width;
    const uint output_rows = output_count / width;
    float greatest = -INFINITY, total = 0.0f, sums[WIDTH];
    EACH_LANE sums[lane] = 0.0f;
    UNROLL_BY_FOUR for (uint part = 0; part < parts; part++) greatest = fmax(greatest, totals[part * output_rows].x);
    UNROLL_BY_FOUR for (uint part = 0; part < parts; part++) {
        const float2 partial = totals[part * output_rows];
        const float weight = weight_of(partial.x, greatest);
        const uint at = part * output_count + row.output + feature;
        total = mad(weight, partial.y, total);
        EACH_LANE sums[lane] = mad(weight, partial_sums[at + lane], sums[lane]);
    }
    const float factor = normalizer(ARGUMENTS, &row, greatest, total);
    FINISH_FEATURES(&sequence, &row, feature, factor, sums);
}
