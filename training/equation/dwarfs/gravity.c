/* N-body: n stars in three dimensions, by direct summation. */
#include "kernel.h"

static double kernel(long n, long rounds) {
    double *x = randoms(3 * n), *v = randoms(3 * n), *mass = randoms(n);
    while (rounds--) {
        for (long i = 0; i < n; i++) {
            double ax = 0, ay = 0, az = 0;
            for (long j = 0; j < n; j++) {
                double dx = x[3 * j] - x[3 * i], dy = x[3 * j + 1] - x[3 * i + 1];
                double dz = x[3 * j + 2] - x[3 * i + 2];
                double r2 = dx * dx + dy * dy + dz * dz + 1e-3, pull = mass[j] / (r2 * sqrt(r2));
                ax += pull * dx, ay += pull * dy, az += pull * dz;
            }
            v[3 * i] += 1e-6 * ax, v[3 * i + 1] += 1e-6 * ay, v[3 * i + 2] += 1e-6 * az;
        }
        for (long i = 0; i < 3 * n; i++) x[i] += 1e-4 * v[i];
    }
    return x[0];
}
