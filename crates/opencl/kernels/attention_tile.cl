// Attention for many queries, on ordinary arithmetic units. A work-group makes a tile of rows, and takes KEYS keys at
// a time through local memory.
//
// Work-items form a rectangle of DOWN by ACROSS. Each holds ITEM_ROWS rows that are DOWN apart: their scores for four
// keys that are ACROSS apart, and then their sums for ITEM_VECTORS vectors of four features, ACROSS apart too.
//
// Work-groups are numbered as [sequence][row tile]. WIDTH is 4.
//
// Macros, besides those of `attention.cl`
//   ITEM_ROWS, ITEM_VECTORS
//   DEPTH_VECTORS    at least the vectors of four features in a query
// Arguments
//   row_tiles

#define ACROSS 8
#define DOWN (GROUP / ACROSS)
#define ROWS (DOWN * ITEM_ROWS)
#define KEYS (4 * ACROSS)
#define WIDTH_VECTORS (ITEM_VECTORS * ACROSS)
// An odd number of vectors puts the same feature of neighbouring rows in different banks.
#define QUERY_PITCH (DEPTH_VECTORS + 1)
#define KEY_PITCH ((DEPTH_VECTORS > WIDTH_VECTORS ? DEPTH_VECTORS : WIDTH_VECTORS) + 1)
#define WEIGHT_PITCH (ACROSS + 1)

#define EACH_ROW UNROLL for (uint i = 0; i < ITEM_ROWS; i++)
#define EACH_KEY UNROLL for (uint j = 0; j < 4; j++)
#define EACH_VECTOR UNROLL for (uint f = 0; f < ITEM_VECTORS; f++)

// Four features of q, k or v, which have one type.
INLINE float4 load_four(global const q_stored* from) {
    q_vector elements;
    elements.bits = *(global const q_bits*)from;
    return (float4)(q_number(elements.lanes[0]), q_number(elements.lanes[1]), q_number(elements.lanes[2]),
                    q_number(elements.lanes[3]));
}

// Copies a block of keys or values, of which `count` exist, with `features` each. The rest become zeros.
#define COPY_BLOCK(from, stride, count, features, VECTORS) \
    UNROLL for (uint pass = 0; pass < KEYS * VECTORS / GROUP; pass++) { \
        const uint key = (pass * GROUP + item) / VECTORS, vector = (pass * GROUP + item) % VECTORS; \
        const bool exists = key < (count) && 4 * vector < (features); \
        block[key * KEY_PITCH + vector] = exists ? load_four((from) + key * (stride) + 4 * vector) : 0.0f; \
    }

KERNEL {
    // `block` has the keys, and then their values. `shared` has a number from each work-item of a row.
    local float4 tile[ROWS * QUERY_PITCH], block[KEYS * KEY_PITCH], weights[ROWS * WEIGHT_PITCH];
    local float shared[ROWS][ACROSS] __attribute__((aligned(32)));
    // Pairs of neighbours share keys and alternate ones share rows, which halves the reads of local memory.
    const uint item = get_local_id(0), down = item / (2 * ACROSS) * 2 + item % 2, across = item / 2 % ACROSS;
    uint index = get_group_id(0);
    const uint first_row = pop_coordinate(&index, row_tiles) * ROWS;
    Sequence sequence;
    FIND_SEQUENCE(index, &sequence);
    const uint2 seen = keys_seen_by(ARGUMENTS, &sequence, first_row, ROWS);

    Row own[ITEM_ROWS];
    float greatest[ITEM_ROWS], totals[ITEM_ROWS];
    float4 sums[ITEM_ROWS][ITEM_VECTORS];
    EACH_ROW {
        find_row(ARGUMENTS, &sequence, first_row + down + i * DOWN, &own[i]);
        for (uint vector = across; 4 * vector < depth; vector += ACROSS)
            tile[(down + i * DOWN) * QUERY_PITCH + vector] = load_four(q + own[i].query + 4 * vector);
        greatest[i] = -INFINITY;
        totals[i] = 0.0f;
        EACH_VECTOR sums[i][f] = 0.0f;
    }

    for (uint first = seen.x; first < seen.y; first += KEYS) {
        COPY_BLOCK(k + sequence.keys + first * k_position, k_position, seen.y - first, depth, DEPTH_VECTORS)
        barrier(CLK_LOCAL_MEM_FENCE);

        float scores[ITEM_ROWS][4];
        EACH_ROW EACH_KEY scores[i][j] = 0.0f;
        UNROLL_BY_FOUR for (uint vector = 0; 4 * vector < depth; vector++) {
            float4 keys[4];
            EACH_KEY keys[j] = block[(across + j * ACROSS) * KEY_PITCH + vector];
            EACH_ROW {
                const float4 a = tile[(down + i * DOWN) * QUERY_PITCH + vector];
                EACH_KEY {
                    const float4 b = keys[j];
                    scores[i][j] = mad(a.w, b.w, mad(a.z, b.z, mad(a.y, b.y, mad(a.x, b.x, scores[i][j]))));
                }
            }
        }
        EACH_ROW {
            float most = greatest[i];
            EACH_KEY {
                scores[i][j] = score_of(ARGUMENTS, &own[i], first + across + j * ACROSS, scores[i][j]);
                most = fmax(most, scores[i][j]);
            }
            shared[down + i * DOWN][across] = most;
        }
        barrier(CLK_LOCAL_MEM_FENCE);

        COPY_BLOCK(v + sequence.values + first * v_position, v_position, seen.y - first, width, WIDTH_VECTORS)
        EACH_ROW {
            const float8 all = *(local const float8*)shared[down + i * DOWN];
            const float4 four = fmax(all.lo, all.hi);
            const float most = fmax(fmax(four.x, four.y), fmax(four.z, four.w));
            const float correction = weight_of(greatest[i], most);
            greatest[i] = most;
            totals[i] *= correction;
            EACH_VECTOR sums[i][f] *= correction;
            EACH_KEY totals[i] += scores[i][j] = weight_of(scores[i][j], most);
            weights[(down + i * DOWN) * WEIGHT_PITCH + across] =
                (float4)(scores[i][0], scores[i][1], scores[i][2], scores[i][3]);
        }
        barrier(CLK_LOCAL_MEM_FENCE);

        UNROLL_BY_FOUR for (uint scorer = 0; scorer < ACROSS; scorer++) {
            EACH_ROW vstore4(weights[(down + i * DOWN) * WEIGHT_PITCH + scorer], 0, scores[i]);
            EACH_KEY EACH_VECTOR {
                const float4 values = block[(scorer + j * ACROSS) * KEY_PITCH + across + f * ACROSS];
                EACH_ROW sums[i][f] = mad((float4)scores[i][j], values, sums[i][f]);
            }
        }
        barrier(CLK_LOCAL_MEM_FENCE);
    }

    EACH_ROW shared[down + i * DOWN][across] = totals[i];
    barrier(CLK_LOCAL_MEM_FENCE);
    EACH_ROW {
        float total = 0.0f;
        UNROLL for (uint other = 0; other < ACROSS; other++) total += shared[down + i * DOWN][other];
        const float factor = normalizer(ARGUMENTS, &own[i], greatest[i], total);
        EACH_VECTOR {
            const uint feature = 4 * (across + f * ACROSS);
            const float four[4] = {sums[i][f].x, sums[i][f].y, sums[i][f].z, sums[i][f].w};
            if (first_row + down + i * DOWN < rows && feature < width)
                FINISH_FEATURES(&sequence, &own[i], feature, factor, four);
        }
    }
}
