// Softmax along the middle axis of [outer, length, inner] vectors, where that is too long for one work-group.
//
// BESIDE lines make a strip, which is cut into `parts` for as many work-groups. Each keeps its part in registers,
// ITEMS vectors to a work-item, posts the part's statistics on the `board`, and collects those of the others.
//
// OpenCL promises neither that work-groups run together nor that they see each other's writes. So each word on the
// board is either BLANK or final, and a group that runs out of patience works out a missing part itself, with the
// same instructions and so the same result.

#define TEAM (GROUP / BESIDE)
#define BLANK UINT_MAX
#define PATIENCE 256
#define WORDS (2 * WIDTH)
#define EACH_WORD UNROLL for (int word = 0; word < WORDS; word++)
#define EACH_ITEM UNROLL for (uint i = 0; i < ITEMS; i++)
#define POSITION_IN(part) (((part) * ITEMS + i) * TEAM + member)
#define AT(position) (((outer * length + (position)) * VALUE(inner) + column) * WIDTH)
#define SLOT(part, word) (board + ((strip * WORDS + (word)) * VALUE(parts) + (part)) * BESIDE + item % BESIDE)

// BLANK is a NaN, which this replaces with another.
#define POST(slot, value) atomic_xchg(slot, min(as_uint(value), BLANK - 1))
#if PTX
#define PEEK(slot) (*(volatile global uint*)(slot))
#else
#define PEEK(slot) atomic_or(slot, 0u)
#endif

// Leaves what the whole team has with its first member, and in that one's place in `shared`.
INLINE void merge_team(local Partial* shared, Partial* partials, float beta) {
    const uint item = get_local_id(0);
    EACH_LANE shared[lane * GROUP + item] = partials[lane];
    for (uint reach = GROUP / 2; reach >= BESIDE; reach /= 2) {
        barrier(CLK_LOCAL_MEM_FENCE);
        if (item < reach) EACH_LANE {
            partials[lane] = merge(partials[lane], shared[lane * GROUP + item + reach]);
            shared[lane * GROUP + item] = partials[lane];
        }
    }
}

KERNEL {
    local Partial shared[WIDTH * GROUP];
    local uint first_missing;
    const uint item = get_local_id(0), member = item / BESIDE;
    uint strip = get_group_id(0);
    const uint own = peel(&strip, parts), line = strip * BESIDE + item % BESIDE;
    uint outer = min(line, (uint)lines - 1);
    const uint column = peel(&outer, inner);

    float values[ITEMS][WIDTH], greatest[WIDTH];
    Partial partials[WIDTH];
    uint part = own, patience = PATIENCE;
    bool done;
    do {
        EACH_ITEM {
            x_vector elements;
            elements.bits = LOAD(x, AT(min(POSITION_IN(part), (uint)length - 1)));
            EACH_LANE values[i][lane] = SIGNED(x_number(elements.lanes[lane]));
        }
        EACH_LANE {
            greatest[lane] = -INFINITY;
            EACH_ITEM greatest[lane] = fmax(greatest[lane], values[i][lane]);
            const float base = greatest[lane] == -INFINITY ? 0.0f : greatest[lane];
            float sum = 0.0f;
            EACH_ITEM {
                const float weight = exp(beta * (values[i][lane] - base));
                sum += POSITION_IN(part) < length ? weight : 0.0f;
                if (!LOG) values[i][lane] = weight;
            }
            partials[lane] = (Partial)(greatest[lane], sum);
        }
        merge_team(shared, partials, beta);
        if (member == 0) EACH_LANE {
            POST(SLOT(part, 2 * lane), partials[lane].x);
            POST(SLOT(part, 2 * lane + 1), partials[lane].y);
        }
        if (item == 0) first_missing = BLANK;
        barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);

        EACH_LANE partials[lane] = nothing();
        for (uint other = member; other < VALUE(parts); other += TEAM) {
            uint words[WORDS];
            while (true) {
                bool blank = false;
                EACH_WORD words[word] = PEEK(SLOT(other, word));
                EACH_WORD blank |= words[word] == BLANK;
                if (blank && patience == 0) atomic_min(&first_missing, other);
                if (!blank || patience == 0) break;
                // Watching one word leaves the cache to the groups that are still loading.
                while (--patience > 0 && PEEK(SLOT(other, WORDS - 1)) == BLANK) {}
            }
            EACH_LANE {
                const Partial posted = (Partial)(as_float(words[2 * lane]), as_float(words[2 * lane + 1]));
                partials[lane] = merge(partials[lane], posted);
            }
        }
        merge_team(shared, partials, beta);
        barrier(CLK_LOCAL_MEM_FENCE);
        EACH_LANE partials[lane] = shared[lane * GROUP + item % BESIDE];
        const uint missing = first_missing;
        barrier(CLK_LOCAL_MEM_FENCE);

        done = missing == BLANK && part == own;
        part = missing == BLANK ? own : missing;
    } while (!done);

    EACH_LANE {
        const Partial all = partials[lane];
        const float factor = LOG ? log(all.y) : exp(beta * (greatest[lane] - all.x)) / all.y;
        EACH_ITEM values[i][lane] = LOG ? beta * (values[i][lane] - all.x) - factor : values[i][lane] * factor;
    }
    EACH_ITEM if (POSITION_IN(own) < length && line < lines) EMIT(AT(POSITION_IN(own)), values[i]);
}
