// Copies bytes to or from a buffer of the caller's. It is a whole program: it has no prelude and no epilogue.
//
// Each work-item moves 16 bytes, or the fewer that are left at the end.
//
// Arguments
//   from, from_offset        the source, and its first byte
//   to, to_offset            the same for the target
//   len                      the number of bytes

kernel void external_copy(
    global const uchar* from, ulong from_offset, global uchar* to, ulong to_offset, ulong len
) {
    const ulong first = (ulong)get_global_id(0) * 16;
    if (first >= len) return;
    from += from_offset + first;
    to += to_offset + first;
    if (len - first < 16) {
        for (uint at = 0; at < len - first; at++) to[at] = from[at];
    } else if (((uintptr_t)from | (uintptr_t)to) % 16 == 0) {
        *(global uint4*)to = *(global const uint4*)from;
    } else {
        // The offsets may be anything, and imported memory may start anywhere.
        vstore16(vload16(0, from), 0, to);
    }
}
