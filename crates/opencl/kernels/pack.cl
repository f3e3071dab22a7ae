// Copies an operand of a product into contiguous rows of whole vectors, with zeros at the end of each.
//
// Each of `count` work-items writes one vector of y. There is no epilogue.
//
// Macros
//   WIDTH            the elements in a vector
//   ROWS_FIRST       whether neighbouring work-items take neighbouring rows, which are neighbours in a transposed x
//   QUANTIZE         whether floats are quantized to bytes on the way
// Arguments
//   x, x_row(i)      the operand, and where row i starts
//   length, x_step   the elements of a row, and the distance between them
//   y, rows, vectors the copy, as [rows][vectors]
// With QUANTIZE
//   ranges           the least (x) and the greatest (y) element of each `rows_per_range` rows
//   dynamic_params   gets the QuantParams that cover each range

KERNEL {
    if (get_global_id(0) >= count) return;
#if ROWS_FIRST
    uint vector = get_global_id(0);
    const uint row = pop_coordinate(&vector, rows);
#else
    uint row = get_global_id(0);
    const uint vector = pop_coordinate(&row, vectors);
#endif
#if QUANTIZE
    uint range_index = row;
    const bool is_first_in_range = pop_coordinate(&range_index, rows_per_range) == 0 && vector == 0;
    const float2 range = ranges[range_index];
    const float step = divide(range.y - range.x, 255.0f), scale = isnormal(step) ? step : 1.0f;
    const int zero_point = round_to_quantized(divide(-range.x, scale), 0, 0, 255);
    if (is_first_in_range) {
        dynamic_params[range_index].scale = scale;
        dynamic_params[range_index].zero_point = zero_point;
    }
#define CONVERTED(element) round_to_quantized(divide(element, scale), zero_point, 0, 255)
#else
#define CONVERTED(element) element
#endif

    const uint start = x_row(row);
    y_vector packed;
    EACH_LANE {
        const uint position = vector * WIDTH + lane;
        packed.lanes[lane] = position < length ? CONVERTED(x[start + position * x_step]) : 0;
    }
    STORE(y, (row * VALUE(vectors) + vector) * WIDTH, packed);
}
