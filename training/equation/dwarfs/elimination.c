/* Dense: Gaussian elimination of a diagonally dominant n x n matrix. */
#include "kernel.h"

static double kernel(long n, long rounds) {
    double sum = 0;
    while (rounds--) {
        double *a = randoms(n * n);
        for (long i = 0; i < n; i++) a[i * n + i] += n;
        for (long k = 0; k < n; k++)
            for (long i = k + 1; i < n; i++) {
                double factor = a[i * n + k] / a[k * n + k];
                for (long j = k; j < n; j++) a[i * n + j] -= factor * a[k * n + j];
            }
        sum += a[n * n - 1];
        free(a);
    }
    return sum;
}
