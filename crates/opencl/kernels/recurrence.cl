// An LSTM, a GRU or a plain RNN on floats. `Cell` in core has the formulas, and `recurrent_steps.cl` the plan.
//
// Macros
//   GATES, IS_LSTM, IS_GRU, RESETS_FIRST     the cell
//   COUPLED, FORGET_FIRST    whether an LSTM's first gate stands for two, and whether it is then the forget gate
//   GATE_ACTIVATION(x), ...  replace a variable by the result of the layer's formula of that name
//   HAS_BIAS, HAS_HIDDEN, ...                which of the layer's optional inputs are arguments
// Arguments
//   sums, weights, bias, ... the layer's inputs, under their names in `RecurrenceOperands`
//   all_steps, last_hidden, last_cell        its outputs
//   directions, backward_from                the directions, and the first that runs backward
//   normalized, epsilon      a bit for each gate that is normalised

#define MULTIPLY_ADD(weight, x, sum) mad(weight, x, sum)
#define OUTPUT_GATE 1
#define FORGET_GATE 2
#define CANDIDATE (GATES - 1)
#if HAS_BIAS
#define BIAS(row) bias[direction * width + (row)]
#else
#define BIAS(row) 0.0f
#endif
#define PEEPHOLE(gate, unit) peepholes[direction * (width - units) + (gate) * units + (unit)]

// The argument of a gate's activation for one unit. Each work-item works out the gate's statistics for itself, which
// costs no more than a row's product does.
INLINE float gate_sum(PARAMETERS, SHARED float* gates, int direction, int gate, int unit) {
    gates += gate * units;
#if HAS_NORM_SCALE
    if (normalized >> gate & 1) {
        float total = 0.0f, squares = 0.0f;
        for (int other = 0; other < units; other++) total += gates[other];
        const float mean = divide(total, units);
        for (int other = 0; other < units; other++) squares += (gates[other] - mean) * (gates[other] - mean);
        const int at = direction * width + gate * units + unit;
        const float deviation = square_root(divide(squares, units) + epsilon);
        return mad(divide(gates[unit] - mean, deviation), norm_scale[at], norm_bias[at]);
    }
#endif
    return gates[unit];
}
#define GATE_SUM(gate) gate_sum(ARGUMENTS, gates, direction, gate, unit)

// Makes a variable the new hidden state at an index, and this step's output.
#define STORE_HIDDEN(index, x) do { FINISH_HIDDEN(x); state[index] = x; y[index] = x; } while (0)

KERNEL {
    DECLARE_SHARED(float);
    SHARED float* gates = shared;
    SHARED float* state = gates + width;
    // What a second product multiplies.
    SHARED float* later_input = state + outputs;

    const int lane = get_group_id(0), direction = lane / batch, sequence = lane % batch;
    const bool is_backward = direction >= backward_from;
    weights += direction * width * outputs;
    last_hidden += lane * outputs;
    FOR_EACH(index, outputs) {
        float initial = first_turn > 0 ? last_hidden[index] : 0.0f;
#if HAS_HIDDEN
        if (first_turn == 0) initial = hidden[lane * outputs + index];
#endif
        state[index] = initial;
    }
#if IS_LSTM
    last_cell += lane * units;
    FOR_EACH(unit, first_turn == 0 ? units : 0) {
#if HAS_CELL
        last_cell[unit] = cell[lane * units + unit];
#else
        last_cell[unit] = 0.0f;
#endif
    }
#endif
#if HAS_PROJECTION
    projection += direction * outputs * units;
#endif

#define STEP_OF(turn) (is_backward ? steps - 1 - (turn) : (turn))
#define OUTPUT_OF(turn) (all_steps + (STEP_OF(turn) * directions * batch + lane) * outputs)
    int first_running = first_turn, end_running = end_turn;
#if HAS_LENGTHS
    const int length = clamp(lengths[sequence], 0, steps);
    if (is_backward) first_running = max(first_turn, steps - length);
    else end_running = min(end_turn, length);
    for (int turn = first_turn; turn < end_turn; turn++) {
        if (STEP_OF(turn) >= length) FOR_EACH(index, outputs) OUTPUT_OF(turn)[index] = 0.0f;
    }
#endif

    for (int turn = first_running; turn < end_running; turn++) {
        global const float* x = sums + ((STEP_OF(turn) * batch + sequence) * directions + direction) * width;
        global float* y = OUTPUT_OF(turn);
        SYNCHRONIZE;
        FOR_EACH(row, RESETS_FIRST ? width - units : width) {
            float sum = BIAS(row);
            ADD_ROW_PRODUCT(sum, weights, row, state, outputs);
            // A GRU's candidate gets its input after the reset.
            gates[row] = IS_GRU && row >= width - units ? sum : sum + x[row];
        }
        SYNCHRONIZE;

#if IS_LSTM
#if HAS_PEEPHOLES
        FOR_EACH(unit, units) {
            gates[unit] += PEEPHOLE(0, unit) * last_cell[unit];
            if (!COUPLED) gates[FORGET_GATE * units + unit] += PEEPHOLE(FORGET_GATE, unit) * last_cell[unit];
        }
#if HAS_NORM_SCALE
        SYNCHRONIZE;
#endif
#endif
        FOR_EACH(unit, units) {
            float first = GATE_SUM(0), candidate = GATE_SUM(CANDIDATE);
            GATE_ACTIVATION(first);
            CANDIDATE_ACTIVATION(candidate);
#if COUPLED
            const float other = 1.0f - first;
#else
            float other = GATE_SUM(FORGET_GATE);
            GATE_ACTIVATION(other);
#endif
            const float input = FORGET_FIRST ? other : first, forget = FORGET_FIRST ? first : other;
            float next = mad(forget, last_cell[unit], input * candidate);
            FINISH_CELL(next);
            last_cell[unit] = next;
#if HAS_PEEPHOLES
            gates[OUTPUT_GATE * units + unit] += PEEPHOLE(OUTPUT_GATE, unit) * next;
#endif
        }
#if HAS_PEEPHOLES && HAS_NORM_SCALE
        SYNCHRONIZE;
#endif
        FOR_EACH(unit, units) {
            float output = GATE_SUM(OUTPUT_GATE), result = last_cell[unit];
            GATE_ACTIVATION(output);
            OUTPUT_ACTIVATION(result);
            result *= output;
            if (HAS_PROJECTION) later_input[unit] = result;
            else STORE_HIDDEN(unit, result);
        }
#if HAS_PROJECTION
        SYNCHRONIZE;
        FOR_EACH(row, outputs) {
            float sum = 0.0f;
#if HAS_PROJECTION_BIAS
            sum = projection_bias[direction * outputs + row];
#endif
            ADD_ROW_PRODUCT(sum, projection, row, later_input, units);
            STORE_HIDDEN(row, sum);
        }
#endif

#elif IS_GRU
        FOR_EACH(unit, units) {
            float reset = gates[units + unit];
            GATE_ACTIVATION(reset);
            later_input[unit] = reset * (RESETS_FIRST ? state[unit] : gates[2 * units + unit]);
        }
#if RESETS_FIRST
        SYNCHRONIZE;
#endif
        FOR_EACH(unit, units) {
            const int row = 2 * units + unit;
#if RESETS_FIRST
            float candidate = BIAS(row);
            ADD_ROW_PRODUCT(candidate, weights, row, later_input, units);
#else
            float candidate = later_input[unit];
#endif
            candidate += x[row];
            CANDIDATE_ACTIVATION(candidate);
            float update = gates[unit];
            GATE_ACTIVATION(update);
            float next = mad(update, state[unit] - candidate, candidate);
            STORE_HIDDEN(unit, next);
        }

#else
        FOR_EACH(unit, units) {
            float next = gates[unit];
            CANDIDATE_ACTIVATION(next);
            STORE_HIDDEN(unit, next);
        }
#endif
    }
    FOR_EACH(index, outputs) last_hidden[index] = state[index];
}
