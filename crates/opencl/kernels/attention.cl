// What the kernels of an attention share: which keys a query sees, their scores, and the end of the softmax.
//
// A *sequence* is one key head of one item of the batch. Its *rows* are the queries of all heads that share it,
// numbered as [query][head in the group]. No kernel stores a row's scores. It goes through the keys block by block
// with a *running softmax*: it keeps the greatest score so far, and the sum of the weights and of the weighted
// values relative to that. When a greater score comes, it scales both sums down.
//
// Macros
//   HAS_MASK, HAS_HIDDEN, HAS_NAN_WEIGHT, HAS_LENGTHS, HAS_STARTS, HAS_SINKS   which optional inputs there are
//   HAS_SOFTCAP, ZERO_IF_MASKED, HAS_BEFORE, HAS_AFTER                         the layer's settings
// Arguments
//   q, k, v                     the queries, keys and values, whose features are contiguous
//   q_start, q_item, q_position, q_head   the first element of q and its strides; the same for k and v
//   mask, mask_item, mask_head, mask_query, mask_key   the mask and its strides; the same for hidden
//   lengths, lengths_item       the lengths and their stride; the same for starts
//   nan_weight, sinks, scale, softcap, before, after
//   queries, rows, max_length, key_heads, group, depth, width   the sizes. `group` heads share a key head

typedef struct {
    uint item, key_head;
    // The keys that count, and the position of the first query among them.
    int length;
    long start;
    // Where its keys and values begin.
    uint keys, values;
} Sequence;

typedef struct {
    uint head;
    // It sees `seen` keys, from `first` on.
    uint first, seen;
    // Where its query, its output and its elements of `mask` and `hidden` begin.
    uint query, output, masks, hiddens;
} Row;

// Only a kernel's body knows the number of its launch, which a length that does not fit is reported with.
#if HAS_LENGTHS
#define FIND_SEQUENCE(index, sequence) find_sequence(ARGUMENTS, fault_launch, index, sequence)
#else
#define FIND_SEQUENCE(index, sequence) find_sequence(ARGUMENTS, 0, index, sequence)
#endif

INLINE void find_sequence(PARAMETERS, uint launch, uint index, Sequence* sequence) {
    sequence->key_head = pop_coordinate(&index, key_heads);
    sequence->item = index;
    sequence->keys = k_start + index * k_item + sequence->key_head * k_head;
    sequence->values = v_start + index * v_item + sequence->key_head * v_head;
    sequence->length = max_length;
#if HAS_LENGTHS
    const long given = lengths[index * lengths_item];
    const bool fits = given >= 0 && given <= max_length;
    if (!fits) report_fault(fault, launch, given < 0 ? given : given - 1, max_length);
    sequence->length = fits ? given : 0;
#endif
#if HAS_STARTS
    sequence->start = starts[index * starts_item];
#else
    sequence->start = sequence->length - queries;
#endif
}

// An index beyond the last row gives the last.
INLINE void find_row(PARAMETERS, const Sequence* sequence, uint index, Row* row) {
    uint query = min(index, (uint)rows - 1);
    const uint item = sequence->item, head = sequence->key_head * VALUE(group) + pop_coordinate(&query, group);
    row->head = head;
    row->query = q_start + item * q_item + query * q_position + head * q_head;
    row->output = ((item * queries + query) * VALUE(key_heads) * VALUE(group) + head) * width;
#if HAS_MASK
    row->masks = item * mask_item + head * mask_head + query * mask_query;
#endif
#if HAS_HIDDEN
    row->hiddens = item * hidden_item + head * hidden_head + query * hidden_query;
#endif

    const long position = add_sat(sequence->start, (long)query), length = sequence->length;
    uint first = 0, end = length;
#if HAS_BEFORE
    first = clamp(sub_sat(position, before), 0L, length);
#endif
#if HAS_AFTER
    end = clamp(add_sat(position, after), -1L, length - 1) + 1;
#endif
    row->first = first;
    row->seen = end - first;
}

// The first key that any of a tile's rows sees, and the end of those keys. Neither end falls from row to row.
INLINE uint2 keys_seen_by(PARAMETERS, const Sequence* sequence, uint first_row, uint tile_rows) {
    Row top, bottom;
    find_row(ARGUMENTS, sequence, first_row, &top);
    find_row(ARGUMENTS, sequence, first_row + tile_rows - 1, &bottom);
    return (uint2)(top.first, bottom.first + bottom.seen);
}

// The score for a row's product with a key. That of a key which the row does not see has no weight.
INLINE float score_of(PARAMETERS, const Row* row, uint key, float product) {
    // A key before the first wraps to a large number.
    const bool is_seen = key - row->first < row->seen;
    float score = scale * product;
#if HAS_SOFTCAP
    score = softcap * tanh(score / softcap);
#endif
#if HAS_HIDDEN
    if (is_seen && hidden[row->hiddens + key * hidden_key]) score = 0.0f;
#endif
#if HAS_MASK
    score += mask_number(is_seen ? mask[row->masks + key * mask_key] : 0);
#endif
    return is_seen ? score : -INFINITY;
}

// A score's weight relative to the greatest. While all scores are -∞, all weights are zero.
INLINE float weight_of(float score, float greatest) {
    return quick_exp2((score - (greatest == -INFINITY ? 0.0f : greatest)) * M_LOG2E_F);
}

// The factor that turns a row's weighted sum of values into its output. It is NaN if the softmax is undefined.
INLINE float normalizer(PARAMETERS, const Row* row, float greatest, float total) {
    float share = 1.0f;
#if HAS_SINKS
    const float sink = sinks_number(sinks[row->head]), overall = fmax(greatest, sink);
    share = weight_of(greatest, overall);
    total = mad(total, share, weight_of(sink, overall));
#endif
    return total > 0.0f ? share / total : NAN;
}

// Makes WIDTH outputs of a row whose softmax is undefined. That is rare, so this goes through the keys again.
INLINE void fill_undefined(PARAMETERS, const Sequence* sequence, const Row* row, uint feature, float* outputs) {
#if !HAS_NAN_WEIGHT && !ZERO_IF_MASKED
    EACH_LANE outputs[lane] = row->seen > 0 ? NAN : 0.0f;
#else
    float weight = NAN;
#if HAS_NAN_WEIGHT
    weight = nan_weight_number(nan_weight[0]);
#endif
#if ZERO_IF_MASKED && HAS_MASK
    bool is_masked = true;
    for (uint key = row->first; key < row->first + row->seen; key++)
        is_masked &= mask_number(mask[row->masks + key * mask_key]) == -INFINITY;
    if (is_masked) weight = 0.0f;
#endif
    EACH_LANE outputs[lane] = 0.0f;
    _Pragma("unroll 1") for (uint key = row->first; key < row->first + row->seen; key++) {
        const uint at = sequence->values + key * v_position + feature;
        EACH_LANE outputs[lane] = mad(weight, v_number(v[at + lane]), outputs[lane]);
    }
#endif
}

// Hands WIDTH weighted sums of a row to the epilogue, given its `normalizer`.
#define FINISH_FEATURES(sequence, row, feature, factor, sums) do { \
    float outputs[WIDTH]; \
    EACH_LANE outputs[lane] = (sums)[lane] * (factor); \
    if (isnan(factor)) fill_undefined(ARGUMENTS, sequence, row, feature, outputs); \
    RUN_EPILOGUE((row)->output + (feature), outputs); \
} while (0)

