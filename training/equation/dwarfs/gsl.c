/* Dwarfs from the GNU Scientific Library. Build with -Dkernel=NAME. */
#include <gsl/gsl_fft_complex.h>
#include <gsl/gsl_linalg.h>
#include <gsl/gsl_monte_vegas.h>
#include <gsl/gsl_sort.h>
#include <gsl/gsl_spblas.h>
#include "kernel.h"

/* Dense: the LU factors of an n x n matrix. */
static double lu(long n, long rounds) {
    gsl_matrix_view given = gsl_matrix_view_array(randoms(n * n), n, n);
    gsl_matrix *a = gsl_matrix_alloc(n, n);
    gsl_permutation *order = gsl_permutation_alloc(n);
    int sign;
    while (rounds--) gsl_matrix_memcpy(a, &given.matrix), gsl_linalg_LU_decomp(a, order, &sign);
    return a->data[0];
}

/* Sparse: a product with n compressed columns. */
static double spmv(long n, long rounds) {
    gsl_spmatrix *entries = gsl_spmatrix_alloc(n, n);
    for (long k = 0; k < 15 * n; k++) gsl_spmatrix_set(entries, k / 15, draw() % n, uniform());
    gsl_spmatrix *a = gsl_spmatrix_ccs(entries);
    gsl_vector_view x = gsl_vector_view_array(randoms(n), n), y = gsl_vector_view_array(randoms(n), n);
    while (rounds--) gsl_spblas_dgemv(CblasNoTrans, 1, a, &x.vector, 0.5, &y.vector);
    return y.vector.data[0];
}

/* Spectral: mixed-radix transforms of n points. */
static double fft(long n, long rounds) {
    double *x = randoms(2 * n);
    gsl_fft_complex_wavetable *table = gsl_fft_complex_wavetable_alloc(n);
    gsl_fft_complex_workspace *room = gsl_fft_complex_workspace_alloc(n);
    while (rounds--) {
        gsl_fft_complex_forward(x, 1, n, table, room);
        gsl_fft_complex_inverse(x, 1, n, table, room);
    }
    return x[0];
}

static double peak(double *x, size_t n, void *unused) {
    double product = 1;
    while (n--) product *= cos(x[n]);
    return 1 / (1.1 - product);
}

/* MapReduce: a Monte Carlo integral in n dimensions. */
static double vegas(long n, long rounds) {
    gsl_monte_function f = {peak, n, 0};
    gsl_monte_vegas_state *grid = gsl_monte_vegas_alloc(n);
    gsl_rng *source = gsl_rng_alloc(gsl_rng_mt19937);
    double *low = calloc(n, sizeof *low), *high = randoms(n), value = 0, error;
    while (rounds--) gsl_monte_vegas_integrate(&f, low, high, n, 100000, source, grid, &value, &error);
    return value;
}

/* Graph traversal: a heapsort of n numbers. */
static double heapsort(long n, long rounds) {
    double *x = randoms(n);
    while (rounds--) {
        for (long k = 0; k < n; k++) x[k] = uniform();
        gsl_sort(x, 1, n);
    }
    return x[0];
}
