/* MapReduce: n neutrons walk through a slab, and those that cross it are counted. */
#include "kernel.h"

static double kernel(long n, long rounds) {
    long crossed = 0;
    for (long i = 0; i < n * rounds; i++) {
        double depth = 0, heading = 1;
        do {
            depth -= heading * log(1 - uniform());
            heading = 2 * uniform() - 1;
        } while (depth > 0 && depth < 4 && uniform() > 0.1);
        crossed += depth >= 4;
    }
    return crossed;
}
