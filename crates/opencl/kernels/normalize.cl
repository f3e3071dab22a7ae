// SOFTMAX or layer normalisation along the middle axis of [outer, length, inner] vectors, reading each element once.
// A team of 2^team_bits work-items, 2^beside_bits apart, holds one of the `lines` in registers, ITEMS vectors each.

// The sum or the greatest of a value from each member of the team.
INLINE float share(PARAMETERS, local float* shared, float value, uint member, bool greatest) {
    const uint item = get_local_id(0);
    shared[item] = value;
    for (uint reach = (1 << team_bits) / 2; reach > 0; reach /= 2) {
        barrier(CLK_LOCAL_MEM_FENCE);
        if (member < reach) {
            const float other = shared[item + (reach << beside_bits)];
            shared[item] = value = greatest ? fmax(value, other) : value + other;
        }
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    return shared[item - (member << beside_bits)];
}

#define EACH_ITEM UNROLL for (uint i = 0; i < ITEMS; i++)
#define HELD (member + i * team < length)

KERNEL {
    local float shared[2][GROUP];
    const uint team = 1 << team_bits, member = member_of_team(team_bits, beside_bits);
    const uint line = get_group_id(0) * (GROUP >> team_bits) + team_in_group(team_bits, beside_bits);
    uint outer = min(line, (uint)lines - 1);
    const uint column = peel(&outer, inner);
#define AT(position) (((outer * length + (position)) * VALUE(inner) + column) * WIDTH)

    float values[ITEMS][WIDTH];
    EACH_ITEM {
        x_vector elements;
        elements.bits = LOAD(x, AT(min(member + i * team, (uint)length - 1)));
        EACH_LANE values[i][lane] = x_number(elements.lanes[lane]);
    }

    float sum = 0.0f;
#if SOFTMAX
    float greatest = -INFINITY;
    EACH_ITEM EACH_LANE greatest = fmax(greatest, SIGNED(values[i][lane]));
    greatest = share(ARGUMENTS, shared[0], greatest, member, true);
    EACH_ITEM EACH_LANE {
        const float logit = beta * (SIGNED(values[i][lane]) - greatest), weight = exp(logit);
        sum += HELD ? weight : 0.0f;
        values[i][lane] = LOG ? logit : weight;
    }
    sum = share(ARGUMENTS, shared[1], sum, member, false);
    const float factor = LOG ? log(sum) : 1.0f / sum;
    EACH_ITEM EACH_LANE values[i][lane] = LOG ? values[i][lane] - factor : values[i][lane] * factor;
#else
    const float elements = length * WIDTH;
#if CENTER
    EACH_ITEM EACH_LANE sum += HELD ? values[i][lane] : 0.0f;
    const float mean = divide(share(ARGUMENTS, shared[0], sum, member, false), elements);
    EACH_ITEM EACH_LANE values[i][lane] -= mean;
#endif
    float squares = 0.0f;
    EACH_ITEM EACH_LANE squares += HELD ? values[i][lane] * values[i][lane] : 0.0f;
    const float factor = rsqrt(share(ARGUMENTS, shared[1], squares, member, false) / elements + epsilon);
    EACH_ITEM EACH_LANE values[i][lane] *= factor;
#endif

    EACH_ITEM if (HELD && line < lines) EMIT(AT(member + i * team), values[i]);
}
