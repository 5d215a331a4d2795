/* Spectral: FFTW's complex transform of n points. */
#include <fftw3.h>
#include "kernel.h"

static double kernel(long n, long rounds) {
    fftw_complex *in = fftw_alloc_complex(n), *out = fftw_alloc_complex(n);
    fftw_plan plan = fftw_plan_dft_1d(n, in, out, FFTW_FORWARD, FFTW_ESTIMATE);
    for (long i = 0; i < n; i++) in[i][0] = uniform(), in[i][1] = uniform();
    while (rounds--) fftw_execute(plan);
    return out[0][0];
}
