/* Sparse linear algebra on n rows. Build with -Dkernel=NAME. */
#include "kernel.h"

/* For each of `width` entries a row, a column within `reach` of the diagonal. */
static int *columns(long n, long width, long reach) {
    int *column = malloc(n * width * sizeof *column);
    for (long k = 0; k < n * width; k++) column[k] = (k / width + n - draw() % reach) % n;
    return column;
}

/* Where each row starts, with up to `width` entries in each. */
static int *rows(long n, long width) {
    int *start = calloc(n + 1, sizeof *start);
    for (long i = 0; i < n; i++) start[i + 1] = start[i] + width / 3 + draw() % (2 * width / 3);
    return start;
}

/* A product in the ELLPACK format, stored by columns. */
static double ellpack(long n, long rounds) {
    int *column = columns(n, 12, n);
    double *a = randoms(12 * n), *x = randoms(n), *y = randoms(n);
    while (rounds--)
        for (long k = 0; k < 12; k++)
            for (long i = 0; i < n; i++) y[i] += a[k * n + i] * x[column[k * n + i]];
    return y[0];
}

/* A product in the coordinate format. */
static double triplets(long n, long rounds) {
    int *row = columns(n, 16, 1), *column = columns(n, 16, 5000);
    double *a = randoms(16 * n), *x = randoms(n), *y = randoms(n);
    while (rounds--)
        for (long k = 0; k < 16 * n; k++) y[row[k]] += a[k] * x[column[k]];
    return y[0];
}

/* A product with 3 x 3 blocks, as in structural mechanics. */
static double blocks(long n, long rounds) {
    int *start = rows(n, 9), *column = columns(n, 9, 2000);
    double *a = randoms(81 * n), *x = randoms(3 * n), *y = randoms(3 * n);
    while (rounds--)
        for (long i = 0; i < n; i++) {
            double u = 0, v = 0, w = 0;
            for (long k = start[i]; k < start[i + 1]; k++) {
                double *b = a + 9 * k, *p = x + 3 * column[k];
                u += b[0] * p[0] + b[1] * p[1] + b[2] * p[2];
                v += b[3] * p[0] + b[4] * p[1] + b[5] * p[2];
                w += b[6] * p[0] + b[7] * p[1] + b[8] * p[2];
            }
            y[3 * i] += u, y[3 * i + 1] += v, y[3 * i + 2] += w;
        }
    return y[0];
}

/* Kaczmarz's method, which projects onto each row in turn. */
static double kaczmarz(long n, long rounds) {
    int *start = rows(n, 30), *column = columns(n, 30, n);
    double *a = randoms(30 * n), *x = randoms(n), *b = randoms(n);
    while (rounds--)
        for (long i = 0; i < n; i++) {
            double rest = b[i], norm = 0;
            for (long k = start[i]; k < start[i + 1]; k++)
                rest -= a[k] * x[column[k]], norm += a[k] * a[k];
            rest /= norm;
            for (long k = start[i]; k < start[i + 1]; k++) x[column[k]] += rest * a[k];
        }
    return x[0];
}

/* Chebyshev's iteration on compressed rows, as a multigrid smoother uses it. */
static double chebyshev(long n, long rounds) {
    int *start = rows(n, 27), *column = columns(n, 27, 900);
    double *a = randoms(27 * n), *x = randoms(n), *b = randoms(n), *step = randoms(n);
    while (rounds--) {
        for (long i = 0; i < n; i++) {
            double rest = b[i] - 30 * x[i];
            for (long k = start[i]; k < start[i + 1]; k++) rest -= a[k] * x[column[k]];
            step[i] = 0.2 * step[i] + 0.02 * rest;
        }
        for (long i = 0; i < n; i++) x[i] += step[i];
    }
    return x[0];
}
