// One stage of a reduction: takes [outer, length, inner] vectors of LANES elements to [outer, parts, inner].
//
// A line is the `length` vectors of one (outer, inner) pair. One team of work-items (see `prelude.cl`) reduces
// `part_len` of them: each member merges its share, and then the team merges its members' results in local memory.
// Work-groups are numbered as [parts][groups_per_part].
//
// Macros
//   LANES          the elements in a vector
//   FOLD_LANES     whether they lie along the line, so that they are merged too
//   FIRST_STAGE    whether x holds elements. Otherwise it holds the Partials of the stage before
//   HAS_EPILOGUE   whether results go through an epilogue. Otherwise they are stored in y as Partials
//   and those of `statistics.cl`
// Arguments
//   x, lines, length, inner, parts, part_len, groups_per_part, team_bits, spacing_bits
//   index_stride   what a step along the line adds to the index of an extreme

#if FOLD_LANES
#define KEPT_LANES 1
#else
#define KEPT_LANES LANES
#endif

KERNEL {
    local Partial shared[KEPT_LANES][GROUP];
    const uint item = get_local_id(0), team = 1 << team_bits;
    const uint member = member_of_team(team_bits, spacing_bits);
    uint part = get_group_id(0);
    const uint line =
        pop_coordinate(&part, groups_per_part) * (GROUP >> team_bits) + team_in_group(team_bits, spacing_bits);
    uint outer = line;
    const uint column = pop_coordinate(&outer, inner);

    Partial partials[LANES];
    UNROLL for (int lane = 0; lane < LANES; lane++) partials[lane] = empty_partial();
    const uint end = line < lines ? min((part + 1) * part_len, (uint)length) : 0;
    UNROLL_BY_FOUR for (uint position = part * part_len + member; position < end; position += team) {
        const uint at = ((outer * length + position) * VALUE(inner) + column) * LANES;
#if FIRST_STAGE
        x_vector elements;
        elements.bits = LOAD(x, at);
#endif
        UNROLL for (int lane = 0; lane < LANES; lane++) {
#if FIRST_STAGE
            const Number element = x_number(elements.lanes[lane]);
            Partial next = partial_of(element);
#else
            Partial next = ((global const Partial*)x)[at + lane];
#endif
#ifdef POSITION
            INDEX_OF(next) += (FOLD_LANES ? position * LANES + lane : position) * index_stride;
#endif
            partials[lane] = merge(partials[lane], next);
        }
    }
    UNROLL for (int lane = KEPT_LANES; lane < LANES; lane++) partials[0] = merge(partials[0], partials[lane]);

    UNROLL for (int lane = 0; lane < KEPT_LANES; lane++) shared[lane][item] = partials[lane];
    for (uint reach = team / 2; reach > 0; reach /= 2) {
        barrier(CLK_LOCAL_MEM_FENCE);
        if (member < reach) {
            UNROLL for (int lane = 0; lane < KEPT_LANES; lane++) {
                partials[lane] = merge(partials[lane], shared[lane][item + (reach << spacing_bits)]);
                shared[lane][item] = partials[lane];
            }
        }
    }

    if (member == 0 && line < lines) {
        const uint index = ((outer * parts + part) * VALUE(inner) + column) * KEPT_LANES;
#if HAS_EPILOGUE
        RUN_EPILOGUE(index, partials);
#else
        UNROLL for (int lane = 0; lane < KEPT_LANES; lane++) ((global Partial*)y)[index + lane] = partials[lane];
#endif
    }
}
