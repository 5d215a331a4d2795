/* Sparse: Gauss-Seidel sweeps over compressed rows with n non-zeros in all. */
#include "kernel.h"

static double kernel(long n, long rounds) {
    long rows = 0;
    int *column = malloc(n * sizeof *column), *start = calloc(n + 1, sizeof *start);
    for (; start[rows] + 24 <= n; rows++) start[rows + 1] = start[rows] + 8 + draw() % 16;
    for (long k = 0; k < n; k++) column[k] = draw() % rows;
    double *value = randoms(n), *x = randoms(rows), *b = randoms(rows);
    while (rounds--)
        for (long i = 0; i < rows; i++) {
            double sum = b[i];
            for (int k = start[i]; k < start[i + 1]; k++) sum -= value[k] * x[column[k]];
            x[i] = sum / 32;
        }
    return x[0];
}
