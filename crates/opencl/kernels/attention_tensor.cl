// Attention for many queries of 16-bit floats, on NVIDIA's tensor cores.
//
// Each warp makes 16 rows, whose queries, scores and sums stay in its registers, laid out as `mma.cl` says. So each
// work-item has two rows, and shares them with three neighbours. The scores of one product lie just where the next
// wants its weights. The work-group copies KEYS keys and values to local memory while it uses those before.
//
// Work-groups are numbered as [sequence][row tile]. WIDTH is 2.
//
// Macros, besides those of `attention.cl` and `mma.cl`
//   KEYS
//   DEPTH_CHUNKS, WIDTH_CHUNKS    the chunks of eight features in a key and in a value, rounded up to even numbers
// Arguments
//   row_tiles

#define ROWS (GROUP / 2)
// A slot has a key and its value. An odd number of chunks puts neighbouring slots in different banks.
#define PITCH (DEPTH_CHUNKS + WIDTH_CHUNKS + 1)

#define BOTH_ROWS UNROLL for (int i = 0; i < 2; i++)

// Starts to copy a block of keys or values, of which `count` exist, with `features` each. The rest become zeros.
#define COPY_BLOCK(to, from, stride, count, features, CHUNKS) \
    UNROLL for (uint copied = 0; copied < KEYS * CHUNKS; copied += GROUP) { \
        const uint key = (copied + item) / CHUNKS, chunk = (copied + item) % CHUNKS; \
        const bool exists = key < (count) && 8 * chunk < (features); \
        if (KEYS * CHUNKS % GROUP == 0 || key < KEYS) \
            COPY_ASYNC("cg", (to) + key * PITCH + chunk, (from) + key * (stride) + 8 * chunk, exists); \
    }

INLINE void start_copies(PARAMETERS, const Sequence* sequence, uint first, uint end, local uint4* stage) {
    const uint item = get_local_id(0);
    COPY_BLOCK(stage, k + sequence->keys + first * k_position, k_position, end - first, depth, DEPTH_CHUNKS)
    COPY_BLOCK(stage + DEPTH_CHUNKS, v + sequence->values + first * v_position, v_position, end - first, width,
        WIDTH_CHUNKS)
    COMMIT_COPIES;
}

// The number of the work-item whose index differs in these bits.
INLINE float from_neighbour(float number, uint bits) {
    float other;
    __asm__ volatile("shfl.sync.bfly.b32 %0, %1, %2, 31, -1;" : "=f"(other) : "f"(number), "r"(bits));
    return other;
}

// Two floats as terms in one word.
INLINE uint pack_pair(const float* pair) {
    uint word;
    __asm__("cvt.rn." PTX_TERMS "16x2.f32 %0, %1, %2;" : "=r"(word) : "f"(pair[1]), "f"(pair[0]));
    return word;
}

KERNEL {
    local uint4 stages[2][KEYS * PITCH];
    const uint item = in_warp(), pair = item % 4 * 2;
    uint index = get_group_id(0);
    const uint first_row = pop_coordinate(&index, row_tiles) * ROWS;
    const uint warp_top = first_row + (uint)get_local_id(0) / 32 * 16, upper_row = warp_top + item / 4;
    Sequence sequence;
    FIND_SEQUENCE(index, &sequence);
    const uint2 seen = keys_seen_by(ARGUMENTS, &sequence, first_row, ROWS);
    if (seen.x < seen.y) start_copies(ARGUMENTS, &sequence, seen.x, seen.y, stages[0]);

    Row own[2];
    uint query[2][DEPTH_CHUNKS];
    float greatest[2], totals[2], sums[2][2 * WIDTH_CHUNKS];
    BOTH_ROWS {
        find_row(ARGUMENTS, &sequence, upper_row + 8 * i, &own[i]);
        UNROLL for (uint c = 0; c < DEPTH_CHUNKS; c++)
            query[i][c] = 8 * c < depth ? *(global const uint*)(q + own[i].query + 8 * c + pair) : 0;
        greatest[i] = -INFINITY;
        totals[i] = 0.0f;
        UNROLL for (int f = 0; f < 2 * WIDTH_CHUNKS; f++) sums[i][f] = 0.0f;
    }

    uint ready = 0;
    _Pragma("unroll 1") for (uint first = seen.x; first < seen.y; first += KEYS, ready ^= 1) {
        AWAIT_COPIES(0);
        barrier(CLK_LOCAL_MEM_FENCE);
        if (first + KEYS < seen.y) start_copies(ARGUMENTS, &sequence, first + KEYS, seen.y, stages[ready ^ 1]);
        if (warp_top >= rows) continue;

        // A work-item has two of each eight keys.
        float scores[2][KEYS / 4];
        BOTH_ROWS UNROLL for (int j = 0; j < KEYS / 4; j++) scores[i][j] = 0.0f;
        local const uint4* keys = stages[ready] + (item / 16 * 8 + item % 8) * PITCH + item / 8 % 2;
        UNROLL for (int c = 0; c < DEPTH_CHUNKS; c += 2) {
            const uint4 x = (uint4)(query[0][c], query[1][c], query[0][c + 1], query[1][c + 1]);
            UNROLL for (int j = 0; j < KEYS / 4; j += 4) {
                const uint4 w = load_blocks(keys + 4 * j * PITCH + c);
                mma(x, w.lo, &scores[0][j], &scores[1][j]);
                mma(x, w.hi, &scores[0][j + 2], &scores[1][j + 2]);
            }
        }

        BOTH_ROWS {
            float most = greatest[i];
            UNROLL for (int j = 0; j < KEYS / 4; j++) {
                scores[i][j] = score_of(ARGUMENTS, &own[i], first + pair + j / 2 * 8 + j % 2, scores[i][j]);
                most = fmax(most, scores[i][j]);
            }
            most = fmax(most, from_neighbour(most, 1));
            most = fmax(most, from_neighbour(most, 2));
            const float correction = weight_of(greatest[i], most);
            greatest[i] = most;
            totals[i] *= correction;
            UNROLL for (int f = 0; f < 2 * WIDTH_CHUNKS; f++) sums[i][f] *= correction;
            UNROLL for (int j = 0; j < KEYS / 4; j++) totals[i] += scores[i][j] = weight_of(scores[i][j], most);
        }

        local const uint4* values = stages[ready] + item % 16 * PITCH + DEPTH_CHUNKS + item / 16;
        UNROLL for (int j = 0; j < KEYS / 4; j += 4) {
            const uint4 x = (uint4)(pack_pair(&scores[0][j]), pack_pair(&scores[1][j]),
                                    pack_pair(&scores[0][j + 2]), pack_pair(&scores[1][j + 2]));
            UNROLL for (int c = 0; c < WIDTH_CHUNKS; c += 2) {
                const uint4 w = load_transposed_blocks(values + 4 * j * PITCH + c);
                mma(x, w.lo, &sums[0][2 * c], &sums[1][2 * c]);
                mma(x, w.hi, &sums[0][2 * c + 2], &sums[1][2 * c + 2]);
            }
        }
    }

    BOTH_ROWS {
        totals[i] += from_neighbour(totals[i], 1);
        totals[i] += from_neighbour(totals[i], 2);
    }
    BOTH_ROWS {
        const float factor = normalizer(ARGUMENTS, &own[i], greatest[i], totals[i]);
        UNROLL for (uint c = 0; c < WIDTH_CHUNKS; c++) {
            if (upper_row + 8 * i < rows && 8 * c < width)
                FINISH_FEATURES(&sequence, &own[i], 8 * c + pair, factor, &sums[i][2 * c]);
        }
    }
}
