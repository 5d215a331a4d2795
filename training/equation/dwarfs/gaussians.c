/* MapReduce: n tries at a Gaussian pair by the polar method, counted by size. */
#include "kernel.h"

static double kernel(long n, long rounds) {
    long rings[16] = {0};
    for (long i = 0; i < n * rounds; i++) {
        double x = 2 * uniform() - 1, y = 2 * uniform() - 1, t = x * x + y * y;
        if (t > 1 || t == 0) continue;
        double scale = sqrt(-2 * log(t) / t);
        rings[(int)fmax(fabs(x * scale), fabs(y * scale))]++;
    }
    return rings[0];
}
