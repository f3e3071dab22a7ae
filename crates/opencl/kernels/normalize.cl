// Softmax or layer normalization along the middle axis of [outer, length, inner] vectors, reading each element
// once.
//
// A line is the `length` vectors of one (outer, inner) pair. One team of work-items (see `prelude.cl`) holds it in
// registers: member m has the vectors m, m + team, m + 2 * team and so on. WIDTH is above 1 only if `inner` is 1,
// so all lanes belong to the same line.
//
// Macros
//   VECTORS                 the vectors that a work-item holds
//   SOFTMAX                 whether it is a softmax
// Arguments
//   x, lines, length, inner, team_bits, spacing_bits
// With SOFTMAX
//   LOG, beta, SIGNED(x)    whether logarithms are wanted; the factor's magnitude, and its sign applied to x
// Without
//   CENTER, epsilon         whether the mean is subtracted. The scale and the bias are in the epilogue

// The sum or the greatest of a value from each member of the team. Every member gets it.
INLINE float reduce_in_team(PARAMETERS, local float* shared, float value, uint member, bool greatest) {
    const uint item = get_local_id(0);
    shared[item] = value;
    for (uint reach = (1 << team_bits) / 2; reach > 0; reach /= 2) {
        barrier(CLK_LOCAL_MEM_FENCE);
        if (member < reach) {
            const float other = shared[item + (reach << spacing_bits)];
            shared[item] = value = greatest ? fmax(value, other) : value + other;
        }
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    return shared[item - (member << spacing_bits)];
}

#define EACH_VECTOR UNROLL for (uint i = 0; i < VECTORS; i++)
// Whether vector i is part of the line. Beyond its end, the last vector is held again.
#define IS_IN_LINE (member + i * team < length)

KERNEL {
    local float shared[2][GROUP];
    const uint team = 1 << team_bits, member = member_of_team(team_bits, spacing_bits);
    const uint line = get_group_id(0) * (GROUP >> team_bits) + team_in_group(team_bits, spacing_bits);
    uint outer = min(line, (uint)lines - 1);
    const uint column = pop_coordinate(&outer, inner);
#define AT(position) (((outer * length + (position)) * VALUE(inner) + column) * WIDTH)

    float values[VECTORS][WIDTH];
    EACH_VECTOR {
        x_vector elements;
        elements.bits = LOAD(x, AT(min(member + i * team, (uint)length - 1)));
        EACH_LANE values[i][lane] = x_number(elements.lanes[lane]);
    }

    // Where registers allow, the epilogue's operands are on their way while the team reduces.
#define FETCHES_EARLY (PTX && VECTORS <= 4)
#if FETCHES_EARLY
    Fetched fetched[VECTORS];
    EACH_VECTOR epilogue_fetch(ARGUMENTS, AT(min(member + i * team, (uint)length - 1)), &fetched[i]);
#endif

    float sum = 0.0f;
#if SOFTMAX
    float greatest = -INFINITY;
    EACH_VECTOR EACH_LANE greatest = fmax(greatest, SIGNED(values[i][lane]));
    greatest = reduce_in_team(ARGUMENTS, shared[0], greatest, member, true);
    EACH_VECTOR EACH_LANE {
        const float logit = beta * (SIGNED(values[i][lane]) - greatest), weight = exp(logit);
        sum += IS_IN_LINE ? weight : 0.0f;
        values[i][lane] = LOG ? logit : weight;
    }
    sum = reduce_in_team(ARGUMENTS, shared[1], sum, member, false);
    const float factor = LOG ? log(sum) : 1.0f / sum;
    EACH_VECTOR EACH_LANE values[i][lane] = LOG ? values[i][lane] - factor : values[i][lane] * factor;
#else
    const float elements = length * WIDTH;
#if CENTER
    EACH_VECTOR EACH_LANE sum += IS_IN_LINE ? values[i][lane] : 0.0f;
    const float mean = divide(reduce_in_team(ARGUMENTS, shared[0], sum, member, false), elements);
    EACH_VECTOR EACH_LANE values[i][lane] -= mean;
#endif
    float squares = 0.0f;
    EACH_VECTOR EACH_LANE squares += IS_IN_LINE ? values[i][lane] * values[i][lane] : 0.0f;
    const float factor = rsqrt(reduce_in_team(ARGUMENTS, shared[1], squares, member, false) / elements + epsilon);
    EACH_VECTOR EACH_LANE values[i][lane] *= factor;
#endif

    EACH_VECTOR if (IS_IN_LINE && line < lines) {
#if FETCHES_EARLY
        epilogue_finish(ARGUMENTS, AT(member + i * team), &fetched[i], values[i]);
#else
        RUN_EPILOGUE(AT(member + i * team), values[i]);
#endif
    }
}
