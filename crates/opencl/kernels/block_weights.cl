// Reads weights that are quantized in blocks. `src/layers/blocks/weights.rs` shows how they lie in memory.
//
// A weight is its code's level times its block's scale. A level is the code less the block's zero point, or else
// an entry of the codebook.
//
// Macros
//   BITS                 of a code: 2, 4 or 8
//   PANEL                the lines that lie side by side
//   PIECE                the codes of a chunk that are sure to be in one block: a power of two
//   HAS_CODEBOOK         whether there is `codebook`, with a level for each code
//   ONE_ZERO_POINT       whether all blocks share the first
//   WHOLE_ZERO_POINTS    whether they are bytes
// Arguments
//   codes, chunks        the codes, and the chunks of 16 bytes in a line
//   scales, blocks       the scales, and the blocks in a line
//   zero_points, block_size

#define WORD_CODES (32 / BITS)
#define CHUNK_CODES (4 * WORD_CODES)

// Where a line has its item `number`, in an array with `count` items for each line.
INLINE uint in_panels(uint line, uint number, uint count) {
    return (line / PANEL * count + number) * PANEL + line % PANEL;
}

// The scale (x) and the zero point (y) at a position in a line. The padding counts as part of the last block.
INLINE float2 block_parameters(PARAMETERS, uint line, uint position) {
    const uint at = in_panels(line, min(quotient(position, block_size), (uint)blocks - 1), blocks);
    return (float2)(scales_number(scales[at]), (float)zero_points[ONE_ZERO_POINT ? 0 : at]);
}

// The level of a word's code with this number.
INLINE float level_of(PARAMETERS, uint word, uint number, float2 block) {
    const uint mask = (1 << BITS) - 1, byte = number % 4, in_byte = number / 4 * BITS;
#if HAS_CODEBOOK
    return codebook[word >> (8 * byte + in_byte) & mask];
#elif PTX
    // NVIDIA's GPUs convert integers to floats at an eighth of their usual rate. So the code stays where it is in its
    // half of the word, and gets the exponent that makes its lowest bit count as 1. That float is `offset + code`.
    const uint shift = byte % 2 * 8 + in_byte, half_word = word >> byte / 2 * 16;
    const uint exponent = (127 + 23 - shift) << 23;
    const float offset = as_float(exponent), offset_code = as_float((half_word & mask << shift) | exponent);
    return WHOLE_ZERO_POINTS ? offset_code - (offset + block.y) : offset_code - offset - block.y;
#else
    // Four codes share one shift, which is slow on a Mali, and each is converted straight from its byte.
    const uchar4 four = as_uchar4(word >> in_byte & mask * 0x01010101);
    return (float)(byte == 0 ? four.x : byte == 1 ? four.y : byte == 2 ? four.z : four.w) - block.y;
#endif
}

// One weight, for kernels that need only a few of each chunk.
INLINE float weight_at(PARAMETERS, uint line, uint position) {
    global const uint* words = (global const uint*)(codes + in_panels(line, position / CHUNK_CODES, chunks));
    const float2 block = block_parameters(ARGUMENTS, line, position);
    return level_of(ARGUMENTS, words[position % CHUNK_CODES / WORD_CODES], position % WORD_CODES, block) * block.x;
}
