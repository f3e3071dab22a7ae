// Copies from global straight to local memory, which NVIDIA's GPUs make in the background from compute capability
// 8.0. A work-item commits its copies in batches, and later waits until only the newest few are pending.

#if PTX >= 80
// Starts to copy 16 bytes, or to write zeros unless they are `wanted`. CACHE is "ca" to keep them in the first-level
// cache, and "cg" to pass it by.
#define COPY_ASYNC(CACHE, to, from, wanted) \
    __asm__ volatile("cp.async." CACHE ".shared.global [%0], [%1], 16, %2;" \
        :: "r"((uint)(size_t)(to)), "l"(from), "r"((wanted) ? 16 : 0) : "memory")
#define COMMIT_COPIES __asm__ volatile("cp.async.commit_group;" ::: "memory")
#define AWAIT_COPIES(pending) __asm__ volatile("cp.async.wait_group %0;" :: "n"(pending) : "memory")
#else
#define COMMIT_COPIES
#define AWAIT_COPIES(pending)
#endif

