/* Fast transforms of n points, where n is a power of four. Build with -Dkernel=NAME. */
#include <complex.h>
#include <string.h>
#include "kernel.h"

typedef double complex number;

static number *roots(long n) {
    number *w = malloc(n * sizeof *w);
    for (long k = 0; k < n; k++) w[k] = cexp(-2 * M_PI * I * k / n);
    return w;
}

/* Stockham's transform, which sorts itself between two arrays. */
static double stockham(long n, long rounds) {
    number *data = roots(n), *w = roots(n), *x = roots(n), *y = roots(n), *old;
    while (rounds--) {
        memcpy(x, data, n * sizeof *x);
        for (long m = n / 2, s = 1; m; m /= 2, s *= 2, old = x, x = y, y = old)
            for (long p = 0; p < m; p++)
                for (long q = 0; q < s; q++) {
                    number a = x[q + s * p], b = x[q + s * (p + m)];
                    y[q + s * 2 * p] = a + b;
                    y[q + s * (2 * p + 1)] = (a - b) * w[p * s];
                }
    }
    return creal(x[1]);
}

static double radix4(long n, long rounds) {
    number *data = (number *)randoms(2 * n), *w = roots(n), *x = roots(n);
    while (rounds--) {
        memcpy(x, data, n * sizeof *x);
        for (long m = n / 4, s = 1; m; m /= 4, s *= 4)
            for (number *p = x; p < x + n; p += 4 * m)
                for (long k = 0; k < m; k++) {
                    number a = p[k] + p[k + 2 * m], b = p[k] - p[k + 2 * m];
                    number c = p[k + m] + p[k + 3 * m], d = (p[k + m] - p[k + 3 * m]) * I;
                    p[k] = a + c;
                    p[k + m] = (b - d) * w[k * s];
                    p[k + 2 * m] = (a - c) * w[2 * k * s];
                    p[k + 3 * m] = (b + d) * w[3 * k * s];
                }
    }
    return creal(x[1]);
}

static void halves(number *in, number *out, number *w, long n, long s) {
    if (n == 2) {
        out[0] = in[0] + in[s], out[1] = in[0] - in[s];
        return;
    }
    halves(in, out, w, n / 2, 2 * s);
    halves(in + s, out + n / 2, w, n / 2, 2 * s);
    for (long k = 0; k < n / 2; k++) {
        number turned = out[k + n / 2] * w[k * s];
        out[k + n / 2] = out[k] - turned;
        out[k] += turned;
    }
}

/* Cooley and Tukey's transform, by recursion. */
static double recursive(long n, long rounds) {
    number *in = (number *)randoms(2 * n), *out = roots(n), *w = roots(n);
    while (rounds--) halves(in, out, w, n, 1);
    return creal(out[1]);
}

/* Hartley's transform of real numbers. */
static double hartley(long n, long rounds) {
    double *data = randoms(n), *x = randoms(n);
    number *w = roots(n);
    while (rounds--) {
        memcpy(x, data, n * sizeof *x);
        for (long m = 1, s = n / 2; m < n; m *= 2, s /= 2)
            for (double *p = x, *q = x + m; p < x + n; p += 2 * m, q += 2 * m) {
                for (long k = 1; k < m - k; k++) {
                    double c = creal(w[k * s]), t = -cimag(w[k * s]), a = q[k], b = q[m - k];
                    q[k] = a * c + b * t, q[m - k] = a * t - b * c;
                }
                for (long k = 0; k < m; k++) {
                    double a = p[k], b = q[k];
                    p[k] = a + b, q[k] = a - b;
                }
            }
    }
    return x[1];
}

/* Transforms 16 lines at once, with real and imaginary parts apart, as a 3D transform does. */
static double pencils(long n, long rounds) {
    enum { LINES = 16 };
    double *re = randoms(n * LINES), *im = randoms(n * LINES);
    number *w = roots(n);
    while (rounds--)
        for (long m = n / 2, s = 1; m; m /= 2, s *= 2)
            for (long base = 0; base < n; base += 2 * m)
                for (long k = 0; k < m; k++) {
                    double c = creal(w[k * s]) * M_SQRT1_2, t = cimag(w[k * s]) * M_SQRT1_2;
                    for (long i = (base + k) * LINES, end = i + LINES; i < end; i++) {
                        long j = i + m * LINES;
                        double a = re[i] - re[j], b = im[i] - im[j];
                        re[i] = (re[i] + re[j]) * M_SQRT1_2, im[i] = (im[i] + im[j]) * M_SQRT1_2;
                        re[j] = a * c - b * t, im[j] = a * t + b * c;
                    }
                }
    return re[1];
}

/* Daubechies' four-point wavelet, down to the coarsest scale. */
static double wavelet(long n, long rounds) {
    const double a = 0.4829629131, b = 0.8365163037, c = 0.2241438680, d = -0.1294095226;
    double *x = randoms(n), *y = randoms(n);
    while (rounds--)
        for (long m = n; m >= 4; m /= 2) {
            for (long k = 0; k < m; k += 2) {
                double p = x[k], q = x[k + 1], r = x[(k + 2) & (m - 1)], s = x[(k + 3) & (m - 1)];
                y[k / 2] = a * p + b * q + c * r + d * s;
                y[(k + m) / 2] = d * p - c * q + b * r - a * s;
            }
            memcpy(x, y, m * sizeof *x);
        }
    return x[1];
}
