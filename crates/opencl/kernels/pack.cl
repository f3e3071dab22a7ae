// Lays rows of `length` elements out as whole `vectors`, with zeros at the end. Row i starts at x_row(i), and its
// elements are `x_step` apart. With ROWS_FIRST, neighbouring work-items take neighbouring rows.
//
// With DYNAMIC, each `rows_per_grid` rows are quantized to the grid that covers their range, and its scale and zero
// point go to `grids`.

KERNEL {
    if (get_global_id(0) >= count) return;
#if ROWS_FIRST
    uint vector = get_global_id(0);
    const uint row = peel(&vector, rows);
#else
    uint row = get_global_id(0);
    const uint vector = peel(&row, vectors);
#endif
#if DYNAMIC
    uint part = row;
    const bool leads = peel(&part, rows_per_grid) == 0 && vector == 0;
    const float2 range = ranges[part];
    const float step = divide(range.y - range.x, 255.0f), scale = isnormal(step) ? step : 1.0f;
    const int zero = to_grid(divide(-range.x, scale), 0, 0, 255);
    if (leads) grids[part] = (float2)(scale, zero);
#define CONVERTED(element) to_grid(divide(element, scale), zero, 0, 255)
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
