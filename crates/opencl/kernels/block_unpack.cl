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
    const uint4 chunk = codes[get_global_id(0)];
    const uint words[4] = {chunk.x, chunk.y, chunk.z, chunk.w};
    UNROLL for (int first = 0; first < CHUNK_CODES; first += WIDTH) {
        const float2 block = block_parameters(ARGUMENTS, line, start + first / PIECE * PIECE);
        float weights[WIDTH];
        EACH_LANE {
            const uint code = first + lane;
            weights[lane] = level_of(ARGUMENTS, words[code / WORD_CODES], code % WORD_CODES, block) * block.x;
        }
        RUN_EPILOGUE(line * chunks * CHUNK_CODES + start + first, weights);
    }
}
