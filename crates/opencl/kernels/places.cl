// Finds the place in a tensor x that a gather reads, or a scatter writes. It needs `fault.cl`.
//
// Each element of the gather's output, or of the scatter's updates, has INDEXED_AXES indices. Negative ones count
// from the end.
//
// Macros
//   INDEXED_AXES             the axes of x along which the indices choose
// Arguments
//   x_at(i)                  where element i would be in x if its indices were zero
//   indices, indices_at(i)   the indices, and where those of element i start
//   extents, strides         of each indexed axis of x

#define NOWHERE 0xffffffffu

// The place of an element. An index that is out of range is reported, and gives NOWHERE.
#define PLACE_OF(index) place_of(ARGUMENTS, fault_launch, extents, strides, index)
INLINE uint place_of(PARAMETERS, uint fault_launch, const int* extents, const int* strides, uint index) {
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
    return inside ? at : NOWHERE;
}
