// Runs the C in docs/state.md, which the suite copies to manual.inc.

#include <stdio.h>
#include <stdlib.h>

#include "inferrite.h"

static void check(InferriteStatus status) {
    if (status == INFERRITE_STATUS_OK) return;
    fprintf(stderr, "%s\n", inferrite_last_error());
    exit(1);
}

int main(void) {
#include "manual.inc"
}
