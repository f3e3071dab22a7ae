// Nothing but an epilogue, which reads its own operands. It runs chains of elementwise layers, and strided copies.
//
// Each of `count` work-items makes WIDTH neighbouring outputs. The results that it gives the epilogue are zero.

KERNEL {
    Result zeros[WIDTH];
    EACH_LANE zeros[lane] = 0;
    if (get_global_id(0) < count) RUN_EPILOGUE(get_global_id(0) * WIDTH, zeros);
}
