// Cuts lines into runs of 2^run_bits elements, sorts each in local memory, and stores its first `kept` entries.
//
// A work-group takes TILE elements: one run, or several short ones. It is a bitonic sort, in the form in which
// every comparison puts the lesser entry first.
//
// Macros
//   TILE                     a power of two, and at least twice GROUP
//   KEY(line, position)      an element's key
//   and those of `sort_entries.cl`
// Arguments
//   lines, length            the lines, and the elements in each
//   runs, run_bits, kept     `runs` is for each line

KERNEL {
    local Entry entries[TILE];
    const uint item = get_local_id(0), run_len = 1 << run_bits;
    const uint first_run = (uint)get_group_id(0) * (TILE >> run_bits);

    for (uint at = item; at < TILE; at += GROUP) {
        uint line = first_run + (at >> run_bits);
        const uint position = pop_coordinate(&line, runs) * run_len + (at & (run_len - 1));
        // What fills a run up comes after every element.
        entries[at] = make_entry(line < lines && position < length ? KEY(line, position) : ~(Key)0, position);
    }

    for (uint size = 2; size <= run_len; size *= 2) {
        for (uint reach = size / 2; reach > 0; reach /= 2) {
            barrier(CLK_LOCAL_MEM_FENCE);
            // Two sorted halves are first compared from the outside in.
            const uint flip = reach == size / 2 ? size - 1 : reach;
            UNROLL for (uint turn = 0; turn < TILE / 2 / GROUP; turn++) {
                const uint pair = turn * GROUP + item, low = 2 * pair - (pair & (reach - 1)), high = low ^ flip;
                const Entry a = entries[low], b = entries[high];
                if (precedes(b, a)) {
                    entries[low] = b;
                    entries[high] = a;
                }
            }
        }
    }
    barrier(CLK_LOCAL_MEM_FENCE);

    for (uint at = item; at < TILE; at += GROUP) {
        const uint run = first_run + (at >> run_bits), rank = at & (run_len - 1);
        if (run < lines * VALUE(runs) && rank < kept && position_of(entries[at]) < length) {
            store_entry(ARGUMENTS, run, rank, entries[at]);
        }
    }
}
