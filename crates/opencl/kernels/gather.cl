// Gathers slices or elements of x at positions that another tensor gives.
//
// Each of `count` work-items makes one vector of WIDTH outputs, in the output's order. It reads INDEXED_AXES
// indices, of which negative ones count from the end. One that is out of range is reported, and gives zeros.
//
// Macros
//   INDEXED_AXES             the axes of x along which the indices choose
// Arguments
//   x, x_at(i)               the data, and where output i would come from if its indices were zero
//   indices, indices_at(i)   the indices, and where those of output i start
//   extents, strides         of each indexed axis of x

KERNEL {
    if (get_global_id(0) >= count) return;
    const uint index = get_global_id(0) * WIDTH;
    uint at = x_at(index);
    bool inside = true;
    UNROLL for (int axis = 0; axis < INDEXED_AXES; axis++) {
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
    RUN_EPILOGUE(index, elements.lanes);
}
