// Merges each WAYS neighbouring sorted runs of a line into one, and stores its first `kept` entries.
//
// Each of `count` work-items takes one entry. Its rank in the merged run is the number of entries that precede it,
// which a binary search in each run finds. The searches go in step, so that their loads overlap.
//
// Macros
//   WAYS
//   and those of `sort_entries.cl`
// Arguments
//   old, old_runs, old_kept  the runs to merge, as [lines][old_runs][old_kept]
//   old_span                 the elements that each was made from. The last of a line may have fewer
//   length                   the elements in a line
//   runs, kept               the merged runs of a line, and the room for each

// How many entries a run holds.
INLINE uint entries_in(PARAMETERS, uint run) {
    return run < VALUE(old_runs) ? min(length - run * old_span, VALUE(old_kept)) : 0;
}

KERNEL {
    if (get_global_id(0) >= count) return;
    uint line = get_global_id(0);
    const uint own_rank = pop_coordinate(&line, old_kept), own_run = pop_coordinate(&line, old_runs);
    if (own_rank >= entries_in(ARGUMENTS, own_run)) return;
    const Entry own = old[get_global_id(0)];
    const uint first_run = own_run / WAYS * WAYS;
    global const Entry* first = old + (line * VALUE(old_runs) + first_run) * VALUE(old_kept);

    uint preceding[WAYS];
    UNROLL for (int way = 0; way < WAYS; way++) preceding[way] = 0;
    for (uint step = 0x80000000u >> clz(VALUE(old_kept)); step > 0; step /= 2) {
        UNROLL for (int way = 0; way < WAYS; way++) {
            const uint tried = preceding[way] + step;
            // Loading in any case spares a branch, behind which each load would wait for the one before.
            const bool exists = tried <= entries_in(ARGUMENTS, first_run + way);
            const Entry other = first[exists ? way * VALUE(old_kept) + tried - 1 : 0];
            if (exists && precedes(other, own)) preceding[way] = tried;
        }
    }
    uint rank = 0;
    UNROLL for (int way = 0; way < WAYS; way++) rank += preceding[way];
    if (rank < kept) store_entry(ARGUMENTS, line * VALUE(runs) + own_run / WAYS, rank, own);
}
