// Writes rows into y at offsets that another tensor gives, and keeps what was there. There is no epilogue.
//
// Each of `count` work-items moves one vector. An offset at which the rows do not fit is reported, and nothing is
// written for it.
//
// Arguments
//   rows, saved              the new vectors, and where the old ones go, in the same order
//   y, y_at(i)               the tensor, and where vector i would go if its offset were zero
//   offsets, offsets_at(i)   the offsets, and which of them is that of vector i
//   extent, row_count        the sizes of y and of the rows along the axis
//   stride                   the vectors from one position along that axis to the next

KERNEL {
    const uint index = get_global_id(0);
    if (index >= count) return;
    const long offset = offsets[offsets_at(index)];
    if (offset < 0 || offset > extent - row_count) {
        report_fault(fault, fault_launch, offset < 0 ? offset : add_sat(offset, (long)row_count - 1), extent);
        return;
    }
    const uint at = y_at(index) + (uint)offset * stride;
    saved[index] = y[at];
    y[at] = rows[index];
}
