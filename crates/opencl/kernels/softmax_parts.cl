// Softmax along the middle axis of [outer, length, inner] vectors, where that is too long for one work-group.
//
// A line is the `length` vectors of one (outer, inner) pair, and each lane has a softmax of its own. STRIP_LINES
// neighbouring lines make a strip, which is cut into `parts`. Work-groups are numbered as [strip][part].
//
//              a strip: STRIP_LINES lines
//            +-------------------------+
//     part 0 |  TEAM * VECTORS deep    |   one work-group, with a team of TEAM work-items for each line
//            +-------------------------+
//     part 1 |                         |
//            +-------------------------+
//
// Each group keeps its part in registers, posts the part's statistics in the `mailbox`, and collects those of the
// others.
//
// OpenCL promises neither that work-groups run together nor that they see each other's writes. So each word in the
// mailbox is either BLANK or final, and a group that has polled MAX_POLLS times works out a missing part itself,
// with the same instructions and so the same result. It then loads its own part again.
//
// Macros
//   STRIP_LINES, VECTORS    the lines of a strip, and the vectors that a work-item holds
//   LOG                     whether logarithms are wanted
//   and those of EXPONENTIALS in `statistics.cl`
// Arguments
//   x, lines, length, inner, parts
//   mailbox                 [strip][word][part][line], which an earlier kernel has set to BLANK

#define TEAM (GROUP / STRIP_LINES)
#define BLANK UINT_MAX
#define MAX_POLLS 256
// What a part posts for each line: the greatest element and the sum, of each lane.
#define WORDS (2 * WIDTH)
#define EACH_WORD UNROLL for (int word = 0; word < WORDS; word++)
#define EACH_VECTOR UNROLL for (uint i = 0; i < VECTORS; i++)
#define POSITION_IN(part) (((part) * VECTORS + i) * TEAM + member)
#define AT(position) (((outer * length + (position)) * VALUE(inner) + column) * WIDTH)
#define SLOT(part, word) \
    (mailbox + ((strip * WORDS + (word)) * VALUE(parts) + (part)) * STRIP_LINES + item % STRIP_LINES)

// BLANK is also the bits of a NaN, so POST replaces that one with another NaN.
#define POST(slot, value) atomic_xchg(slot, min(as_uint(value), BLANK - 1))
#if PTX
#define PEEK(slot) (*(volatile global uint*)(slot))
#else
#define PEEK(slot) atomic_or(slot, 0u)
#endif

// Merges the partials of each team. The result is left with its first member, and in that one's place in `shared`.
INLINE void merge_team(local Partial* shared, Partial* partials, float beta) {
    const uint item = get_local_id(0);
    EACH_LANE shared[lane * GROUP + item] = partials[lane];
    for (uint reach = GROUP / 2; reach >= STRIP_LINES; reach /= 2) {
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
    const uint item = get_local_id(0), member = item / STRIP_LINES;
    uint strip = get_group_id(0);
    const uint own_part = pop_coordinate(&strip, parts), line = strip * STRIP_LINES + item % STRIP_LINES;
    uint outer = min(line, (uint)lines - 1);
    const uint column = pop_coordinate(&outer, inner);

    float values[VECTORS][WIDTH], greatest[WIDTH];
    Partial partials[WIDTH];
    uint part = own_part, polls_left = MAX_POLLS;
    bool done;
    do {
        // Load a part, and post its statistics.
        EACH_VECTOR {
            x_vector elements;
            elements.bits = LOAD(x, AT(min(POSITION_IN(part), (uint)length - 1)));
            EACH_LANE values[i][lane] = SIGNED(x_number(elements.lanes[lane]));
        }
        EACH_LANE {
            greatest[lane] = -INFINITY;
            EACH_VECTOR greatest[lane] = fmax(greatest[lane], values[i][lane]);
            const float base = greatest[lane] == -INFINITY ? 0.0f : greatest[lane];
            float sum = 0.0f;
            EACH_VECTOR {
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

        // Collect the statistics of all parts, and note the first that does not arrive.
        EACH_LANE partials[lane] = empty_partial();
        for (uint other = member; other < VALUE(parts); other += TEAM) {
            uint words[WORDS];
            while (true) {
                bool blank = false;
                EACH_WORD words[word] = PEEK(SLOT(other, word));
                EACH_WORD blank |= words[word] == BLANK;
                if (blank && polls_left == 0) atomic_min(&first_missing, other);
                if (!blank || polls_left == 0) break;
                // Watching one word leaves the cache to the groups that are still loading.
                while (--polls_left > 0 && PEEK(SLOT(other, WORDS - 1)) == BLANK) {}
            }
            EACH_LANE {
                const Partial posted = (Partial)(as_float(words[2 * lane]), as_float(words[2 * lane + 1]));
                partials[lane] = merge(partials[lane], posted);
            }
        }
        merge_team(shared, partials, beta);
        barrier(CLK_LOCAL_MEM_FENCE);
        EACH_LANE partials[lane] = shared[lane * GROUP + item % STRIP_LINES];
        const uint missing = first_missing;
        barrier(CLK_LOCAL_MEM_FENCE);

        // Go on with a missing part. When none is missing, the registers must hold the group's own.
        done = missing == BLANK && part == own_part;
        part = missing == BLANK ? own_part : missing;
    } while (!done);

    // Rescale from the work-item's own greatest element to that of the whole line.
    EACH_LANE {
        const Partial all = partials[lane];
        const float factor = LOG ? log(all.y) : exp(beta * (greatest[lane] - all.x)) / all.y;
        EACH_VECTOR values[i][lane] = LOG ? beta * (values[i][lane] - all.x) - factor : values[i][lane] * factor;
    }
    EACH_VECTOR if (POSITION_IN(own_part) < length && line < lines)
        RUN_EPILOGUE(AT(POSITION_IN(own_part)), values[i]);
}
