// Pads RANK axes from `inputs` to `outputs` elements, of which `before` come first. Along the last axis these
// count vectors.

// The position in the input that fills a position relative to it, or a negative number for none.
INLINE int source(int position, int extent) {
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
        const int position = source((int)(rest % outputs[axis]) - before[axis], inputs[axis]);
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
    EMIT(get_global_id(0) * WIDTH, elements.lanes);
}
