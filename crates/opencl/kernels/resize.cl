// Resamples the axes a and b of [outer, a, between, b, inner vectors], by tables that the host has worked out.
//
// Each of `count` work-items makes one vector of WIDTH outputs, in the output's order.
//
// For each output position along an axis, its table has `taps` pairs of an input position and a weight's bits.
// Unused ones have a negative position, and if all are, the output is `fill`.
//
// Macros
//   NEAREST   whether the first tap's element is copied bit for bit. `fill` is then a pointer to a stored element,
//             and otherwise a float
// Arguments
//   x, between, inner, fill
//   table_a, taps_a, inputs_a, outputs_a, and the same with _b

KERNEL {
    if (get_global_id(0) >= count) return;
    uint outer = get_global_id(0);
    const uint column = pop_coordinate(&outer, inner), b = pop_coordinate(&outer, outputs_b);
    const uint middle = pop_coordinate(&outer, between), a = pop_coordinate(&outer, outputs_a);
    table_a += a * taps_a;
    table_b += b * taps_b;
#define AT(a, b) \
    (((((outer * inputs_a + (a)) * VALUE(between) + middle) * inputs_b + (b)) * VALUE(inner) + column) * WIDTH)

    const bool outside = table_a[0].x < 0 || table_b[0].x < 0;
    x_vector elements;
#if NEAREST
    EACH_LANE elements.lanes[lane] = *fill;
    if (!outside) elements.bits = LOAD(x, AT(table_a[0].x, table_b[0].x));
    RUN_EPILOGUE(get_global_id(0) * WIDTH, elements.lanes);
#else
    float sums[WIDTH];
    EACH_LANE sums[lane] = outside ? fill : 0.0f;
    for (int i = 0; i < taps_a && table_a[i].x >= 0; i++) {
        for (int j = 0; j < taps_b && table_b[j].x >= 0; j++) {
            const float weight = as_float(table_a[i].y) * as_float(table_b[j].y);
            elements.bits = LOAD(x, AT(table_a[i].x, table_b[j].x));
            EACH_LANE sums[lane] = mad(weight, x_number(elements.lanes[lane]), sums[lane]);
        }
    }
    RUN_EPILOGUE(get_global_id(0) * WIDTH, sums);
#endif
}
