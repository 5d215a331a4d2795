/* Dense linear algebra on n x n matrices. Build with -Dkernel=NAME. */
#include "kernel.h"

static double *dominant(long n) {
    double *a = randoms(n * n);
    for (long i = 0; i < n; i++) a[i * n + i] += n;
    return a;
}

static double cholesky(long n, long rounds) {
    double *a = dominant(n), *l = randoms(n * n);
    while (rounds--)
        for (long i = 0; i < n; i++)
            for (long j = 0; j <= i; j++) {
                double sum = a[i * n + j];
                for (long k = 0; k < j; k++) sum -= l[i * n + k] * l[j * n + k];
                l[i * n + j] = i == j ? sqrt(sum) : sum / l[j * n + j];
            }
    return l[n * n - 1];
}

/* A product in tiles that fit the cache. */
static double tiles(long n, long rounds) {
    enum { TILE = 64 };
    double *a = randoms(n * n), *b = randoms(n * n), *c = randoms(n * n);
    while (rounds--)
        for (long kk = 0; kk + TILE <= n; kk += TILE)
            for (long jj = 0; jj + TILE <= n; jj += TILE)
                for (long i = 0; i < n; i++)
                    for (long k = kk; k < kk + TILE; k++) {
                        double factor = a[i * n + k];
                        for (long j = jj; j < jj + TILE; j++) c[i * n + j] += factor * b[k * n + j];
                    }
    return c[n];
}

/* The largest eigenvalue, by repeated products with a vector. */
static double power(long n, long rounds) {
    double *a = randoms(n * n), *x = randoms(n), *y = randoms(n), norm = 0;
    while (rounds--) {
        norm = 0;
        for (long i = 0; i < n; i++) {
            double sum = 0;
            for (long j = 0; j < n; j++) sum += a[i * n + j] * x[j];
            y[i] = sum, norm += sum * sum;
        }
        for (long i = 0; i < n; i++) x[i] = y[i] / sqrt(norm);
    }
    return sqrt(norm);
}

/* Modified Gram-Schmidt. */
static double orthogonal(long n, long rounds) {
    double *a = dominant(n);
    while (rounds--)
        for (double *q = a; q < a + n * n; q += n) {
            double norm = 0;
            for (long k = 0; k < n; k++) norm += q[k] * q[k];
            for (long k = 0; k < n; k++) q[k] /= sqrt(norm);
            for (double *v = q + n; v < a + n * n; v += n) {
                double dot = 0;
                for (long k = 0; k < n; k++) dot += q[k] * v[k];
                for (long k = 0; k < n; k++) v[k] -= dot * q[k];
            }
        }
    return a[0];
}

/* Assigns n points of n coordinates to the nearest of eight centres, and moves those. */
static double kmeans(long n, long rounds) {
    double *points = randoms(n * n), *centres = randoms(8 * n);
    while (rounds--)
        for (double *p = points; p < points + n * n; p += n) {
            double least = 1e300, *nearest = centres;
            for (double *c = centres; c < centres + 8 * n; c += n) {
                double distance = 0;
                for (long k = 0; k < n; k++) distance += (p[k] - c[k]) * (p[k] - c[k]);
                if (distance < least) least = distance, nearest = c;
            }
            for (long k = 0; k < n; k++) nearest[k] += 0.01 * (p[k] - nearest[k]);
        }
    return centres[0];
}

/* A layer of a neural network in single precision, trained one example at a time. */
static double backprop(long n, long rounds) {
    float *w = calloc(n * n, sizeof *w), *x = malloc(n * sizeof *x);
    while (rounds--) {
        for (long k = 0; k < n; k++) x[k] = uniform();
        for (float *row = w; row < w + n * n; row += n) {
            float sum = 0;
            for (long k = 0; k < n; k++) sum += row[k] * x[k];
            float step = 1e-3f * (x[0] - 1 / (1 + expf(-sum)));
            for (long k = 0; k < n; k++) row[k] += step * x[k];
        }
    }
    return w[0];
}
