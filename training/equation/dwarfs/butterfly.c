/* Spectral: radix-2 Fourier transforms of n points, in frames of 4,096. */
#include <complex.h>
#include "kernel.h"

enum { FRAME = 4096 };

static double kernel(long n, long rounds) {
    double complex *data = (double complex *)randoms(2 * n), x[FRAME], twiddle[FRAME / 2];
    double sum = 0;
    for (int k = 0; k < FRAME / 2; k++) twiddle[k] = cexp(-2 * M_PI * I * k / FRAME);
    while (rounds--)
        for (long frame = 0; frame + FRAME <= n; frame += FRAME) {
            for (int k = 0; k < FRAME; k++) x[k] = data[frame + k];
            for (int half = FRAME / 2, stride = 1; half; half /= 2, stride *= 2)
                for (int base = 0; base < FRAME; base += 2 * half)
                    for (int k = 0; k < half; k++) {
                        double complex a = x[base + k], b = x[base + k + half];
                        x[base + k] = a + b;
                        x[base + k + half] = (a - b) * twiddle[k * stride];
                    }
            sum += creal(x[1]);
        }
    return sum;
}
