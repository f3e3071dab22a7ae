// An LSTM in fixed-point arithmetic. `IntegerLstm` in core has the formulas, and `recurrent_steps.cl` the plan.
//
// Macros
//   COUPLED                  whether the first gate is the forget gate, and stands for the input gate too
//   HAS_PEEPHOLES, HAS_PROJECTION, ...       which of the layer's optional inputs are arguments
// Arguments
//   sums, weights, ...       the layer's inputs, under their names in `IntegerLstmOperands`
//   all_steps, last_hidden, last_cell        its outputs
//   cell_integer_bits, cell_least, cell_greatest, projection_least, projection_greatest, hidden_zero_point,
//   result_zero_point        its descriptor

// Sums wrap, which only unsigned arithmetic does in C. The shared vectors have had their zero points taken off.
#define MULTIPLY_ADD(weight, x, sum) ((sum) + (uint)((weight) * (x)))
#define OUTPUT_GATE 1
#define FORGET_GATE 2
#define CANDIDATE (COUPLED ? 2 : 3)
#define GATE_BITS 15

// x / 2^bits, with halves rounded away from zero.
INLINE long rounding_shift(long x, int bits) {
    return bits == 0 ? x : (x + (1L << (bits - 1)) - (x < 0 ? 1 : 0)) >> bits;
}

// x times one of `count` multipliers.
INLINE long rescale(int x, global const int* multipliers, int count, int position) {
    const int exponent = clamp(multipliers[count + position], -31, 30), shift = 31 - max(exponent, 0);
    const long high = ((long)x * multipliers[position] + (1L << (shift - 1))) >> shift;
    return rounding_shift(high, max(-exponent, 0));
}

INLINE int within(long x, int least, int greatest) { return x < least ? least : x > greatest ? greatest : (int)x; }
INLINE int saturate_to_short(long x) { return within(x, SHRT_MIN, SHRT_MAX); }

// The value of any gate but the candidate, for one unit whose cell state is given.
INLINE int gate_value(PARAMETERS, SHARED int* gates, int gate, int unit, int cell_state) {
    const int row = gate * units + unit;
    int sum = gates[row];
#if HAS_PEEPHOLES
    sum = saturate_to_short(sum + rescale(peepholes[row] * cell_state, peephole_multipliers, width - units, row));
#endif
    return gate_table[(ushort)sum];
}

// Makes a stored value the new hidden state at an index, and this step's output.
#define STORE_HIDDEN(index, x) do { state[index] = (x) - hidden_zero_point; y[index] = (x); } while (0)

KERNEL {
    DECLARE_SHARED(int);
    SHARED int* gates = shared;
    SHARED int* state = gates + width;
    // What the projection multiplies.
    SHARED int* results = state + outputs;

    const int sequence = get_group_id(0);
    last_hidden += sequence * outputs;
    last_cell += sequence * units;
    FOR_EACH(index, outputs) {
        state[index] = (first_turn > 0 ? last_hidden[index] : hidden[sequence * outputs + index]) - hidden_zero_point;
    }
    FOR_EACH(unit, first_turn == 0 ? units : 0) last_cell[unit] = cell[sequence * units + unit];

    for (int step = first_turn; step < end_turn; step++) {
        global const int* x = sums + (step * batch + sequence) * width;
        global char* y = all_steps + (step * batch + sequence) * outputs;
        SYNCHRONIZE;
        FOR_EACH(row, width) {
            uint product = 0;
            ADD_ROW_PRODUCT(product, weights, row, state, outputs);
            const int from_input = saturate_to_short(rescale(x[row], sum_multipliers, width, row));
            gates[row] = saturate_to_short(from_input + rescale(as_int(product), weight_multipliers, width, row));
        }
        SYNCHRONIZE;
        FOR_EACH(unit, units) {
            const int before = last_cell[unit], first = gate_value(ARGUMENTS, gates, 0, unit, before);
            const int input = COUPLED ? first ^ SHRT_MAX : first;
            const int forget = COUPLED ? first : gate_value(ARGUMENTS, gates, FORGET_GATE, unit, before);
            const int candidate = candidate_table[(ushort)gates[CANDIDATE * units + unit]];
            const long kept = rounding_shift(forget * before, GATE_BITS);
            const long added = rounding_shift(input * candidate, GATE_BITS + cell_integer_bits);
            const int after = within(kept + added, cell_least, cell_greatest);
            last_cell[unit] = after;

            const int product = gate_value(ARGUMENTS, gates, OUTPUT_GATE, unit, after) * cell_table[(ushort)after];
            const long rescaled = rescale(product, result_multipliers, units, unit);
            const int result = within(rescaled + result_zero_point, SCHAR_MIN, SCHAR_MAX);
            if (HAS_PROJECTION) results[unit] = result - result_zero_point;
            else STORE_HIDDEN(unit, result);
        }
#if HAS_PROJECTION
        SYNCHRONIZE;
        FOR_EACH(row, outputs) {
            uint product = as_uint(projection_bias[row]);
            ADD_ROW_PRODUCT(product, projection, row, results, units);
            const long rescaled = rescale(as_int(product), projection_multipliers, outputs, row);
            const int next = within(rescaled + hidden_zero_point, projection_least, projection_greatest);
            STORE_HIDDEN(row, next);
        }
#endif
    }
    FOR_EACH(index, outputs) last_hidden[index] = state[index] + hidden_zero_point;
}
