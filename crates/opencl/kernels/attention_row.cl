// Attention for a few queries, as in decoding: a work-group makes ROWS rows, and its work-items share the keys out.
//
// The group takes GROUP keys at a time. First each work-item scores one. Then the work-items form `slices` of
// 2^vector_bits. Each slice weighs its share of the keys, with a running softmax of its own, and each of its members
// holds WIDTH features. At the end the slices are merged, in order.
//
// Work-groups are numbered as [sequence][part][block of features][row tile].
//
// Macros, besides those of `attention.cl`
//   ROWS
//   SPLIT            whether `parts` groups share a row's keys. There is no epilogue then: see `attention_merge.cl`
// Arguments
//   vector_bits, row_tiles, feature_blocks, parts
// With SPLIT
//   partial_sums     gets the weighted sums, as [part][output]
//   partial_totals   gets the greatest score and the sum of weights, as [part][output's row]
//   output_count     the elements of the output

// A few rows mostly wait for memory. So on NVIDIA, which has the registers, a batch of loads goes out together.
#define BATCH (PTX ? 8 : 1)
#define EACH_OF_BATCH UNROLL for (uint b = 0; b < BATCH; b++)
#define EACH_ROW UNROLL for (uint i = 0; i < ROWS; i++)

// The product of each row's query with the key that starts at this index.
INLINE void multiply_with_key(PARAMETERS, const Row* own, uint key, float* products) {
    EACH_ROW products[i] = 0.0f;
    for (uint first = 0; first < depth; first += BATCH * WIDTH) {
        k_vector keys[BATCH];
        EACH_OF_BATCH keys[b].bits = LOAD(k, key + min(first + b * WIDTH, (uint)depth - WIDTH));
        EACH_OF_BATCH EACH_ROW {
            q_vector query;
            query.bits = LOAD(q, own[i].query + min(first + b * WIDTH, (uint)depth - WIDTH));
            float product = 0.0f;
            EACH_LANE product = mad(q_number(query.lanes[lane]), k_number(keys[b].lanes[lane]), product);
            products[i] += first + b * WIDTH < depth ? product : 0.0f;
        }
    }
}

KERNEL {
    local float scores[ROWS][GROUP], slice_totals[ROWS][GROUP], slice_sums[WIDTH][GROUP];
    const uint item = get_local_id(0), vectors = 1 << vector_bits;
    const uint slices = GROUP >> vector_bits, slice = item >> vector_bits;
    uint index = get_group_id(0);
    const uint first_row = pop_coordinate(&index, row_tiles) * ROWS;
    const uint feature = (pop_coordinate(&index, feature_blocks) * vectors + (item & (vectors - 1))) * WIDTH;
    const uint part = pop_coordinate(&index, parts);
    Sequence sequence;
    FIND_SEQUENCE(index, &sequence);
    const uint2 seen = keys_seen_by(ARGUMENTS, &sequence, first_row, ROWS);
    const uint values = sequence.values + min(feature, (uint)width - WIDTH);

    Row own[ROWS];
    float greatest[ROWS], totals[ROWS], sums[ROWS][WIDTH];
    EACH_ROW {
        find_row(ARGUMENTS, &sequence, first_row + i, &own[i]);
        greatest[i] = -INFINITY;
        totals[i] = 0.0f;
        EACH_LANE sums[i][lane] = 0.0f;
    }
    // The parts take turns, so that they share the keys that count, however few of the cache's those are.
    for (uint first = seen.x + part * GROUP; first < seen.y; first += VALUE(parts) * GROUP) {
        const uint count = min(seen.y - first, (uint)GROUP);
        if (item < count) {
            float products[ROWS];
            multiply_with_key(ARGUMENTS, own, sequence.keys + (first + item) * k_position, products);
            EACH_ROW scores[i][item] = score_of(ARGUMENTS, &own[i], first + item, products[i]);
        }
        barrier(CLK_LOCAL_MEM_FENCE);
        for (uint batch = slice; batch < count; batch += BATCH * slices) {
            // Beyond the end, the last key's value is loaded again, and gets no weight.
            v_vector elements[BATCH];
            EACH_OF_BATCH elements[b].bits = LOAD(v, values + (first + min(batch + b * slices, count - 1)) * v_position);
            EACH_ROW {
                float own_scores[BATCH], most = greatest[i];
                EACH_OF_BATCH {
                    own_scores[b] = batch + b * slices < count ? scores[i][batch + b * slices] : -INFINITY;
                    most = fmax(most, own_scores[b]);
                }
                const float correction = weight_of(greatest[i], most);
                greatest[i] = most;
                totals[i] *= correction;
                EACH_LANE sums[i][lane] *= correction;
                EACH_OF_BATCH if (batch + b * slices < count) {
                    const float weight = weight_of(own_scores[b], most);
                    totals[i] += weight;
                    EACH_LANE sums[i][lane] = mad(weight, v_number(elements[b].lanes[lane]), sums[i][lane]);
                }
            }
        }
        barrier(CLK_LOCAL_MEM_FENCE);
    }

    EACH_ROW {
        scores[i][item] = greatest[i];
        slice_totals[i][item] = totals[i];
    }
    EACH_ROW {
        EACH_LANE slice_sums[lane][item] = sums[i][lane];
        barrier(CLK_LOCAL_MEM_FENCE);
        if (slice == 0 && feature < width && first_row + i < rows) {
            float most = -INFINITY, total = 0.0f, merged[WIDTH];
            EACH_LANE merged[lane] = 0.0f;
            UNROLL_BY_FOUR for (uint s = 0; s < slices; s++) most = fmax(most, scores[i][item + s * vectors]);
            UNROLL_BY_FOUR for (uint s = 0; s < slices; s++) {
                const uint other = item + s * vectors;
                const float weight = weight_of(scores[i][other], most);
                total = mad(weight, slice_totals[i][other], total);
                EACH_LANE merged[lane] = mad(weight, slice_sums[lane][other], merged[lane]);
            }
#if SPLIT
            const uint at = part * output_count + own[i].output;
            EACH_LANE partial_sums[at + feature + lane] = merged[lane];
            if (feature == 0) partial_totals[at / width] = (float2)(most, total);
#else
            const float factor = normalizer(ARGUMENTS, &own[i], most, total);
            FINISH_FEATURES(&sequence, &own[i], feature, factor, merged);
#endif
        }
        barrier(CLK_LOCAL_MEM_FENCE);
    }
}
