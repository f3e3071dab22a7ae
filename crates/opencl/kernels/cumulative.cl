// Running sums or products along the middle axis of [outer, length, inner].
//
// A line is the `length` elements of one (outer, inner) pair. One team of work-items (see `prelude.cl`) takes
// `part_len` of them, in rounds. In each, a member combines RUN consecutive elements, the team scans those totals in
// local memory, and each member then runs through its elements again. Work-groups are numbered as
// [parts][groups_per_part].
//
// If lines are cut into parts, the kernel runs twice: first for the total of each part, and then for the results.
//
// Macros
//   RUN
//   IS_REAL, IS_PRODUCT      whether the numbers are floats, and whether they are multiplied
//   TOTALS_ONLY              whether it only writes `all_totals`, and has no epilogue
// Arguments
//   x, lines, length, inner, parts, part_len, groups_per_part, team_bits, spacing_bits
//   is_exclusive, is_reversed
//   all_totals               those of the parts, as [lines][parts]

#if IS_REAL && IS_PRODUCT
// A fraction (x) and a power of two (y). The product of some later elements may well overflow a float although no
// running product does, as after a zero.
typedef float2 Total;
#define IDENTITY ((float2)(1.0f, 0.0f))
INLINE Total total_of(float number) {
    int exponent;
    const float fraction = frexp(number, &exponent);
    return (float2)(fraction, isfinite(number) ? exponent : 0);
}
INLINE Total combine(Total a, Total b) { return total_of(a.x * b.x) + (float2)(-0.0f, a.y + b.y); }
// In two steps, since drivers need not agree on exponents that no float has.
INLINE float number_of(Total total) {
    const int exponent = clamp(total.y, -200.0f, 200.0f), first = exponent / 2;
    return ldexp(total.x, first) * ldexp(1.0f, exponent - first);
}
#else
#if IS_REAL
typedef float Total;
#else
typedef ulong Total;
#endif
#define IDENTITY ((Total)IS_PRODUCT)
#define total_of(number) ((Total)(number))
#define number_of(total) (total)
INLINE Total combine(Total a, Total b) { return IS_PRODUCT ? a * b : a + b; }
#endif

// Gives the `own` totals of the team's earlier members combined, and sets `all` to those of all members.
INLINE Total scan_team(PARAMETERS, local Total* shared, Total own, Total* all) {
    const uint item = get_local_id(0), team = 1 << team_bits, member = member_of_team(team_bits, spacing_bits);
    shared[item] = own;
    for (uint reach = 1; reach < team; reach *= 2) {
        barrier(CLK_LOCAL_MEM_FENCE);
        if (member >= reach) own = combine(shared[item - (reach << spacing_bits)], own);
        barrier(CLK_LOCAL_MEM_FENCE);
        shared[item] = own;
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    const Total earlier = member > 0 ? shared[item - (1 << spacing_bits)] : IDENTITY;
    *all = shared[item + ((team - 1 - member) << spacing_bits)];
    barrier(CLK_LOCAL_MEM_FENCE);
    return earlier;
}

KERNEL {
    local Total shared[GROUP];
    global Total* totals = (global Total*)all_totals;
    const uint team = 1 << team_bits, member = member_of_team(team_bits, spacing_bits);
    uint part = get_group_id(0);
    const uint line =
        pop_coordinate(&part, groups_per_part) * (GROUP >> team_bits) + team_in_group(team_bits, spacing_bits);
    uint outer = line;
    const uint column = pop_coordinate(&outer, inner);
    const uint start = part * part_len, end = line < lines ? min(start + part_len, (uint)length) : 0;
#define INDEX(step) ((outer * length + (is_reversed ? length - 1 - (step) : (step))) * VALUE(inner) + column)
#define ELEMENT(step) ((step) < end ? total_of(x_number(x[INDEX(step)])) : IDENTITY)

    Total own = IDENTITY, before_round;
#if TOTALS_ONLY
    UNROLL_BY_FOUR for (uint step = start + member; step < end; step += team) own = combine(own, ELEMENT(step));
    scan_team(ARGUMENTS, shared, own, &before_round);
    if (member == 0 && line < lines) totals[line * parts + part] = before_round;
#else
    for (uint earlier = member; earlier < part && line < lines; earlier += team) {
        own = combine(own, totals[line * parts + earlier]);
    }
    scan_team(ARGUMENTS, shared, own, &before_round);

    for (uint done = 0; done < part_len; done += team * RUN) {
        const uint first = start + done + member * RUN;
        Total elements[RUN], of_round;
        own = IDENTITY;
        UNROLL for (int i = 0; i < RUN; i++) {
            elements[i] = ELEMENT(first + i);
            own = combine(own, elements[i]);
        }
        Total so_far = combine(before_round, scan_team(ARGUMENTS, shared, own, &of_round));
        before_round = combine(before_round, of_round);
        UNROLL for (int i = 0; i < RUN; i++) {
            const Total inclusive = combine(so_far, elements[i]);
            const Result result = number_of(is_exclusive ? so_far : inclusive);
            if (first + i < end) RUN_EPILOGUE(INDEX(first + i), &result);
            so_far = inclusive;
        }
    }
#endif
}
