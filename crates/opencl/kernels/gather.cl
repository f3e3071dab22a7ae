// Each output vector comes from x_at(i), moved by the DEPTH indices from indices_at(i) on, along axes with these
// `extents` and `strides`.

// Keeps one bad index of the first launch that meets any, for the host to find.
INLINE void report_fault(global long* fault, uint launch, long index, int extent) {
    if (atomic_xchg((volatile global int*)fault, 1) == 0) {
        fault[1] = index;
        fault[2] = extent;
        fault[3] = launch;
    }
}

KERNEL {
    if (get_global_id(0) >= count) return;
    const uint index = get_global_id(0) * WIDTH;
    uint at = x_at(index);
    bool inside = true;
    UNROLL for (int axis = 0; axis < DEPTH; axis++) {
        const long given = indices[indices_at(index) + axis], position = given < 0 ? given + extents[axis] : given;
        if (position < 0 || position >= extents[axis]) {
            report_fault(fault, fault_launch, given, extents[axis]);
            inside = false;
        }
        at += (uint)position * strides[axis];
    }
    x_vector elements;
    elements.bits = 0;
    if (inside) elements.bits = LOAD(x, at);
    EMIT(index, elements.lanes);
}
