/* Structured grid: electromagnetic waves on an n x n staggered grid. */
#include "kernel.h"

static double kernel(long n, long rounds) {
    double *ez = randoms(n * n), *hx = randoms(n * n), *hy = randoms(n * n);
    while (rounds--) {
        for (long i = 0; i < n - 1; i++)
            for (long c = i * n; c < (i + 1) * n - 1; c++) {
                hx[c] -= 0.5 * (ez[c + 1] - ez[c]);
                hy[c] += 0.5 * (ez[c + n] - ez[c]);
            }
        for (long i = 1; i < n - 1; i++)
            for (long c = i * n + 1; c < (i + 1) * n - 1; c++)
                ez[c] += 0.5 * (hy[c] - hy[c - n] - hx[c] + hx[c - 1]);
    }
    return ez[n + 1];
}
