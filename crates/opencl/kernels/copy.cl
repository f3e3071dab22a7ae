// Copies x to y. Each of `count` work-items copies one vector. There is no epilogue.

KERNEL {
    const uint index = get_global_id(0);
    if (index < count) y[index] = x[index];
}
