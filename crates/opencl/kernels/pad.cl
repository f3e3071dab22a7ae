// Pads a tensor.
//
// Each of `count` work-items makes one vector of WIDTH outputs, in the output's order.
//
// Macros
//   RANK                      the number of axes
//   PAD_CONSTANT, PAD_EDGE, PAD_REFLECT, PAD_SYMMETRIC or PAD_WRAP
// Arguments
//   x, fill                   the input, and a pointer to the element for PAD_CONSTANT
//   inputs, before, outputs   for each axis: its extent in x, the padding before it, and its extent in the output.
//                             The last axis is counted in vectors

// The position in the input that is copied to `position`, which is counted from the input's start and may lie
// outside it. A negative result stands for `fill`.
INLINE int input_position(int position, int extent) {
#if defined(PAD_CONSTANT)
    return position < extent ? position : -1;
#elif defined(PAD_EDGE)
    return clamp(position, 0, extent - 1);
#else
#if defined(PAD_REFLECT)
    const int period = max(2 * extent - 2, 1), mirror = period;
#elif defined(PAD_SYMMETRIC)
    const int period = 2 * extent, mirror = period - 1;
#else
    const int period = extent, mirror = 0;
#endif
    int phase = position % period;
    phase += phase < 0 ? period : 0;
    return phase < extent ? phase : mirror - phase;
#endif
}

KERNEL {
    if (get_global_id(0) >= count) return;
    uint rest = get_global_id(0), at = 0, stride = WIDTH;
    bool inside = true;
    UNROLL for (int axis = RANK - 1; axis >= 0; axis--) {
        const int position = input_position((int)(rest % outputs[axis]) - before[axis], inputs[axis]);
        inside &= position >= 0;
        at += position * stride;
        stride *= inputs[axis];
        rest /= outputs[axis];
    }
    x_vector elements;
    if (inside) {
        elements.bits = LOAD(x, at);
    } else {
        EACH_LANE elements.lanes[lane] = *fill;
    }
    RUN_EPILOGUE(get_global_id(0) * WIDTH, elements.lanes);
}
