// Unpacks weights in blocks into a matrix with a row for each line. Lines must be made of whole chunks.
//
// Each work-item takes one chunk, in the order in which they are stored.
//
// Macros
//   those of `block_weights.cl`
// Arguments
//   lines
//   panel_chunks     the chunks of one panel

KERNEL {
    uint panel = get_global_id(0);
    const uint in_panel = pop_coordinate(&panel, panel_chunks);
    const uint line = panel * PANEL + in_panel % PANEL, start = in_panel / PANEL * CHUNK_CODES;
    if (line >= lines) return;
    Chunk packed;
    packed.bits = codes[get_global_id(0)];
    UNROLL for (int first = 0; first < CHUNK_CODES; first += WIDTH) {
        const float2 block = block_parameters(ARGUMENTS, line, start + first / PIECE * PIECE);
        float weights[WIDTH];
        EACH_LANE {
            const uint word = packed.words[(first + lane) / WORD_CODES];
            weights[lane] = level_of(ARGUMENTS, word, (first + lane) % WORD_CODES, block) * block.x;
        }
        RUN_EPILOGUE(line * chunks * CHUNK_CODES + start + first, weights);
    }
}
