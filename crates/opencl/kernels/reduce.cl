// One stage of a reduction: takes [outer, length, inner] vectors of LANES elements to [outer, parts, inner].
//
// A line is one (outer, inner) pair. A team of 2^team_bits work-items, 2^beside_bits apart, shares `span`
// positions of a line. With FOLD, the lanes of a vector lie along the line too.
//
// The FIRST stage reads elements, and the others partial results. The LAST ends in the epilogue.

#if FOLD
#define KEPT 1
#else
#define KEPT LANES
#endif

KERNEL {
    local Partial shared[KEPT][GROUP];
    const uint item = get_local_id(0), team = 1 << team_bits;
    const uint member = member_of_team(team_bits, beside_bits);
    uint part = get_group_id(0);
    const uint line = peel(&part, blocks) * (GROUP >> team_bits) + team_in_group(team_bits, beside_bits);
    uint outer = line;
    const uint column = peel(&outer, inner);

    Partial partials[LANES];
    UNROLL for (int lane = 0; lane < LANES; lane++) partials[lane] = nothing();
    const uint end = line < lines ? min((part + 1) * span, (uint)length) : 0;
    UNROLL_BY_FOUR for (uint position = part * span + member; position < end; position += team) {
        const uint at = ((outer * length + position) * VALUE(inner) + column) * LANES;
#if FIRST
        x_vector elements;
        elements.bits = LOAD(x, at);
#endif
        UNROLL for (int lane = 0; lane < LANES; lane++) {
#if FIRST
            const Number element = x_number(elements.lanes[lane]);
            Partial next = lift(element);
#else
            Partial next = ((global const Partial*)x)[at + lane];
#endif
#ifdef POSITION
            INDEX_OF(next) += (FOLD ? position * LANES + lane : position) * weight;
#endif
            partials[lane] = merge(partials[lane], next);
        }
    }
    UNROLL for (int lane = KEPT; lane < LANES; lane++) partials[0] = merge(partials[0], partials[lane]);

    UNROLL for (int lane = 0; lane < KEPT; lane++) shared[lane][item] = partials[lane];
    for (uint reach = team / 2; reach > 0; reach /= 2) {
        barrier(CLK_LOCAL_MEM_FENCE);
        if (member < reach) {
            UNROLL for (int lane = 0; lane < KEPT; lane++) {
                partials[lane] = merge(partials[lane], shared[lane][item + (reach << beside_bits)]);
                shared[lane][item] = partials[lane];
            }
        }
    }

    if (member == 0 && line < lines) {
        const uint index = ((outer * parts + part) * VALUE(inner) + column) * KEPT;
#if LAST
        EMIT(index, partials);
#else
        UNROLL for (int lane = 0; lane < KEPT; lane++) ((global Partial*)y)[index + lane] = partials[lane];
#endif
    }
}
