// SOFTMAX or layer normalisation of `rows` rows of `length` vectors, reading each element once: a team of
// 2^team_bits work-items holds a row in registers, ITEMS vectors each.

// The sum or the greatest of a value from each member of the team.
INLINE float share(local float* shared, float value, uint team, bool greatest) {
    const uint item = get_local_id(0), member = item & (team - 1);
    shared[item] = value;
    for (uint reach = team / 2; reach > 0; reach /= 2) {
        barrier(CLK_LOCAL_MEM_FENCE);
        if (member < reach) {
            value = greatest ? fmax(value, shared[item + reach]) : value + shared[item + reach];
            shared[item] = value;
        }
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    return shared[item - member];
}

#define EACH_ITEM UNROLL for (uint i = 0; i < ITEMS; i++)
#define HELD (member + i * team < length)

KERNEL {
    local float shared[2][GROUP];
    const uint team = 1 << team_bits, member = get_local_id(0) & (team - 1);
    const uint row = get_global_id(0) >> team_bits, first = min(row, (uint)rows - 1) * length;

    float values[ITEMS][WIDTH];
    EACH_ITEM {
        x_vector elements;
        elements.bits = LOAD(x, (first + min(member + i * team, (uint)length - 1)) * WIDTH);
        EACH_LANE values[i][lane] = x_number(elements.lanes[lane]);
    }

    float sum = 0.0f;
#if SOFTMAX
    float greatest = -INFINITY;
    EACH_ITEM EACH_LANE greatest = fmax(greatest, SIGNED(values[i][lane]));
    greatest = share(shared[0], greatest, team, true);
    EACH_ITEM EACH_LANE {
        const float logit = beta * (SIGNED(values[i][lane]) - greatest), weight = exp(logit);
        sum += HELD ? weight : 0.0f;
        values[i][lane] = LOG ? logit : weight;
    }
    sum = share(shared[1], sum, team, false);
    const float factor = LOG ? log(sum) : 1.0f / sum;
    EACH_ITEM EACH_LANE values[i][lane] = LOG ? values[i][lane] - factor : values[i][lane] * factor;
#else
    const float elements = length * WIDTH;
#if CENTER
    EACH_ITEM EACH_LANE sum += HELD ? values[i][lane] : 0.0f;
    const float mean = divide(share(shared[0], sum, team, false), elements);
    EACH_ITEM EACH_LANE values[i][lane] -= mean;
#endif
    float squares = 0.0f;
    EACH_ITEM EACH_LANE squares += HELD ? values[i][lane] * values[i][lane] : 0.0f;
    const float factor = rsqrt(share(shared[1], squares, team, false) / elements + epsilon);
    EACH_ITEM EACH_LANE values[i][lane] *= factor;
#endif

    EACH_ITEM if (HELD && row < rows) EMIT((first + member + i * team) * WIDTH, values[i]);
}
