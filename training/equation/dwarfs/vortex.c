/* N-body: n point vortices in a plane, each pair visited once. */
#include "kernel.h"

static double kernel(long n, long rounds) {
    double *x = randoms(n), *y = randoms(n), *spin = randoms(n), *u = randoms(n), *v = randoms(n);
    while (rounds--) {
        for (long i = 0; i < n; i++)
            for (long j = 0; j < i; j++) {
                double dx = x[i] - x[j], dy = y[i] - y[j], swirl = 1 / (dx * dx + dy * dy + 1e-3);
                u[i] -= spin[j] * swirl * dy, v[i] += spin[j] * swirl * dx;
                u[j] += spin[i] * swirl * dy, v[j] -= spin[i] * swirl * dx;
            }
        for (long i = 0; i < n; i++) x[i] += 1e-6 * u[i], y[i] += 1e-6 * v[i], u[i] = v[i] = 0;
    }
    return x[0];
}
