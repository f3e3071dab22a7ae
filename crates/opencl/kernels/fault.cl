// For kernels that take indices, and so may meet one that is out of range.
//
// Arguments
//   fault, fault_launch      the queue's fault record, and the number of this launch

// Records one bad index of the first launch that meets any. `Queue::read_fault` reads it on the host.
INLINE void report_fault(global long* fault, uint launch, long index, int extent) {
    if (atomic_xchg((volatile global int*)fault, 1) == 0) {
        fault[1] = index;
        fault[2] = extent;
        fault[3] = launch;
    }
}
