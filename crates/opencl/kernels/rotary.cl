// Rotary position embedding: each pair (a, b) of a row becomes (a cos - b sin, b cos + a sin).
//
// Each of `count` work-items makes WIDTH neighbouring outputs, all of which are rotated or none.
//
// Macros
//   INTERLEAVED      whether a pair is two neighbours. Otherwise it is features i and i + pairs
// Arguments
//   x, x_at(i)       the input, and where it has element i
//   depth, pairs     the features in a row, and the pairs among them
//   cosines, sines   the tables
//   table_row(i)     where the angles for row i of x start
//   second_angles    how much later those for the pairs' second features start

KERNEL {
    if (get_global_id(0) >= count) return;
    const uint index = get_global_id(0) * WIDTH;
    uint row = index;
    const uint feature = pop_coordinate(&row, depth);
    x_vector own;
    own.bits = LOAD(x, x_at(index));
    float results[WIDTH];
    EACH_LANE results[lane] = x_number(own.lanes[lane]);

    if (feature < 2 * pairs) {
#if INTERLEAVED
        const uint angle = feature / 2;
#define ANGLE_LANE (lane / 2)
#define IS_SECOND ((feature + lane) % 2 == 1)
#define PARTNER (WIDTH > 1 ? own.lanes[(lane ^ 1) % WIDTH] : x[x_at(IS_SECOND ? index - 1 : index + 1)])
#else
#define ANGLE_LANE lane
#define IS_SECOND (feature >= pairs)
#define PARTNER partners.lanes[lane]
        const uint angle = IS_SECOND ? feature - pairs + second_angles : feature;
        x_vector partners;
        partners.bits = LOAD(x, x_at(IS_SECOND ? index - pairs : index + pairs));
#endif
        cosines_vector cosine;
        sines_vector sine;
        cosine.bits = LOAD(cosines, table_row(row) + angle);
        sine.bits = LOAD(sines, table_row(row) + angle);
        EACH_LANE {
            const float turned = x_number(PARTNER) * x_number(sine.lanes[ANGLE_LANE]);
            const float kept = results[lane] * x_number(cosine.lanes[ANGLE_LANE]);
            results[lane] = IS_SECOND ? kept + turned : kept - turned;
        }
    }
    RUN_EPILOGUE(index, results);
}
