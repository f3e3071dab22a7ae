// Nothing but an epilogue, on `count` vectors.

KERNEL {
    const Result nothing[WIDTH] = {0};
    if (get_global_id(0) < count) EMIT(get_global_id(0) * WIDTH, nothing);
}
