// Attention for a few queries, as in decoding: a work-group makes one row, and its work-items share the keys out.
//
// The group takes GROUP keys at a time. First each work-item scores one. Then the work-items form `slices` of
// 2^vector_bits. Each slice weighs its share of the keys, with a running softmax of its own, and each of its members
// holds WIDTH features. At the end the slices are merged, in order.
//
// Work-groups are numbered as [sequence][part][block of features][row].
//
// Macros, besides those of `attention.cl`
//   DEPTH_LANES      the features of a query or a key that are loaded at once
//   SPLIT            whether `parts` groups share a row's keys. There is no epilogue then: see `attention_merge.cl`
// Arguments
//   vector_bits, row_count, feature_blocks, parts
// With SPLIT
//   partial_sums     gets the weighted sums, as [part][output]
//   partial_totals   gets the greatest score and the sum of weights, as [part][output's row]
//   output_count     the elements of the output

INLINE float product_with_key(PARAMETERS, uint query, uint key) {
    float product = 0.0f;
    UNROLL_BY_FOUR for (uint feature = 0; feature < depth; feature += DEPTH_LANES) {
        q_vector a;
        k_vector b;
        a.bits = LOAD(q, query + feature);
        b.bits = LOAD(k, key + feature);
        UNROLL for (int lane = 0; lane < DEPTH_LANES; lane++)
            product = mad(q_number(a.lanes[lane]), k_number(b.lanes[lane]), product);
    }
    return product;
}

KERNEL {
    local float scores[GROUP], totals[GROUP], slice_sums[WIDTH][GROUP];
    const uint item = get_local_id(0), vectors = 1 << vector_bits;
    const uint slices = GROUP >> vector_bits, slice = item >> vector_bits;
    uint index = get_group_id(0);
    const uint row_index = pop_coordinate(&index, row_count);
    const uint feature = (pop_coordinate(&index, feature_blocks) * vectors + item % vectors) * WIDTH;
    const uint part = pop_coordinate(&index, parts);
    Sequence sequence;
    Row row;
    FIND_SEQUENCE(index, &sequence);
    find_row(ARGUMENTS, &sequence, row_index, &row);

    float greatest = -INFINITY, total = 0.0f, sums[WIDTH];
    EACH_LANE sums[lane] = 0.0f;
    // The parts take turns, so that they share the keys that count, however few of the cache's those are.
    for (uint skipped = part * GROUP; skipped < row.seen; skipped += VALUE(parts) * GROUP) {
        const uint first = row.first + skipped, count = min(row.seen - skipped, (uint)GROUP);
        if (item < count) {
            const float product = product_with_key(ARGUMENTS, row.query, sequence.keys + (first + item) * k_position);
            scores[item] = score_of(ARGUMENTS, &row, first + item, product);
        }
        barrier(CLK_LOCAL_MEM_FENCE);
        const float earlier = greatest;
        for (uint key = slice; key < count; key += slices) greatest = fmax(greatest, scores[key]);
        const float correction = weight_of(earlier, greatest);
        total *= correction;
        EACH_LANE sums[lane] *= correction;
        UNROLL_BY_FOUR for (uint key = slice; key < count && feature < width; key += slices) {
            v_vector elements;
            elements.bits = LOAD(v, sequence.values + (first + key) * v_position + feature);
            const float weight = weight_of(scores[key], greatest);
            total += weight;
            EACH_LANE sums[lane] = mad(weight, v_number(elements.lanes[lane]), sums[lane]);
        }
        barrier(CLK_LOCAL_MEM_FENCE);
    }

    scores[item] = greatest;
    totals[item] = total;
    EACH_LANE slice_sums[lane][item] = sums[lane];
    barrier(CLK_LOCAL_MEM_FENCE);
    if (slice > 0 || feature >= width) return;
    for (uint other = item; other < GROUP; other += vectors) greatest = fmax(greatest, scores[other]);
    total = 0.0f;
    EACH_LANE sums[lane] = 0.0f;
    for (uint other = item; other < GROUP; other += vectors) {
        const float weight = weight_of(scores[other], greatest);
        total = mad(weight, totals[other], total);
        EACH_LANE sums[lane] = mad(weight, slice_sums[lane][other], sums[lane]);
    }

#if SPLIT
    const uint at = part * output_count + row.output;
    EACH_LANE partial_sums[at + feature + lane] = sums[lane];
    if (feature == 0) partial_totals[at / width] = (float2)(greatest, total);
#else
    const float factor = normalizer(ARGUMENTS, &row, greatest, total);
    FINISH_FEATURES(&sequence, &row, feature, factor, sums);
#endif
}
