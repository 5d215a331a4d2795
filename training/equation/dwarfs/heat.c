/* Structured grid: heat flow on an n x n plate with sources, by a five-point stencil. */
#include "kernel.h"

static double kernel(long n, long rounds) {
    double *now = randoms(n * n), *next = randoms(n * n), *source = randoms(n * n);
    while (rounds--) {
        for (long i = 1; i < n - 1; i++)
            for (long c = i * n + 1; c < (i + 1) * n - 1; c++)
                next[c] = 0.2 * (now[c] + now[c - 1] + now[c + 1] + now[c - n] + now[c + n])
                          + source[c];
        double *old = now;
        now = next, next = old;
    }
    return now[n + 1];
}
