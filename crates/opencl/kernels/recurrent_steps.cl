// What the kernels of recurrences share. One work-group takes one sequence in one direction through the steps, with
// barriers between the parts of a step. A long recurrence is several launches, which hand the states on in their
// outputs.
//
// Macros
//   LOCAL_WORDS              the local memory that holds what the group's work-items share, or 0 if it would not fit
// Arguments
//   spill, shared_words      the memory that is used instead, and each group's part of it
//   steps, batch, units, outputs, width      the sizes. `width` is that of all gates together
//   first_turn, end_turn     the steps of this launch, counted in the order in which they are taken
//   NAME_row_pitch, NAME_term_pitch          for each matrix of weights, the distances between its elements

// Declares `shared`. Global memory is volatile, because the kernel's pointers are `restrict`: a compiler may take
// that to mean that no barrier changes what they point to.
#if LOCAL_WORDS
#define SHARED local
#define DECLARE_SHARED(type) local type shared[LOCAL_WORDS]
#else
#define SHARED volatile global
#define DECLARE_SHARED(type) SHARED type* shared = (SHARED type*)spill + get_group_id(0) * shared_words
#endif
#define SYNCHRONIZE barrier(LOCAL_WORDS ? CLK_LOCAL_MEM_FENCE : CLK_GLOBAL_MEM_FENCE)

// Divides indices between the work-items. An index always falls to the same one, so what only that index touches
// needs no barrier.
#define FOR_EACH(index, count) for (int index = get_local_id(0); index < (count); index += GROUP)

// Adds the product of one row of a matrix and a shared vector to `sum`, by `sum = MULTIPLY_ADD(weight, x, sum)`.
#define ADD_ROW_PRODUCT(sum, matrix, row, vector, len) \
    UNROLL_BY_FOUR for (int term = 0; term < (len); term++) \
        sum = MULTIPLY_ADD(matrix[(row) * matrix##_row_pitch + term * matrix##_term_pitch], vector[term], sum)

