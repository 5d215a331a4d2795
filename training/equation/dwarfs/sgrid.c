/* Stencils on grids of n cells a side. Build with -Dkernel=NAME. */
#include "kernel.h"

#define SWAP(a, b) do { double *old = a; a = b, b = old; } while (0)

/* Jacobi's iteration for Poisson's equation in a cube. */
static double poisson(long n, long rounds) {
    long m = n * n;
    double *u = randoms(m * n), *v = randoms(m * n), *f = randoms(m * n);
    while (rounds--) {
        for (long i = 1; i < n - 1; i++)
            for (long j = 1; j < n - 1; j++)
                for (long c = i * m + j * n + 1, end = c + n - 2; c < end; c++)
                    v[c] = (u[c - 1] + u[c + 1] + u[c - n] + u[c + n] + u[c - m] + u[c + m] - f[c]) / 6;
        SWAP(u, v);
    }
    return u[m + n + 1];
}

/* Sound waves, to the fourth order in space. */
static double seismic(long n, long rounds) {
    double *u = randoms(n * n), *v = randoms(n * n), *speed = randoms(n * n);
    while (rounds--) {
        for (long i = 2; i < n - 2; i++)
            for (long c = i * n + 2; c < (i + 1) * n - 2; c++) {
                double near = u[c - 1] + u[c + 1] + u[c - n] + u[c + n];
                double far = u[c - 2] + u[c + 2] + u[c - 2 * n] + u[c + 2 * n];
                v[c] = 2 * u[c] - v[c] + 0.01 * speed[c] * (16 * near - far - 60 * u[c]);
            }
        SWAP(u, v);
    }
    return u[2 * n + 2];
}

/* Over-relaxation of red and black cells in turn. */
static double redblack(long n, long rounds) {
    double *u = randoms(n * n), *f = randoms(n * n);
    while (rounds--)
        for (long i = 1; i < n - 1; i++)
            for (long c = i * n + 1 + (i + rounds) % 2; c < (i + 1) * n - 1; c += 2)
                u[c] += 1.5 * (0.25 * (u[c - 1] + u[c + 1] + u[c - n] + u[c + n] - f[c]) - u[c]);
    return u[n + 1];
}

/* Two chemicals that react and diffuse. */
static double reaction(long n, long rounds) {
    double *u = randoms(n * n), *v = randoms(n * n), *s = randoms(n * n), *t = randoms(n * n);
    while (rounds--) {
        for (long i = 1; i < n - 1; i++)
            for (long c = i * n + 1; c < (i + 1) * n - 1; c++) {
                double made = 0.2 * u[c] * v[c] * v[c];
                s[c] = 0.59 * u[c] + 0.1 * (u[c - 1] + u[c + 1] + u[c - n] + u[c + n]) - made + 0.01;
                t[c] = 0.78 * v[c] + 0.05 * (v[c - 1] + v[c + 1] + v[c - n] + v[c + n]) + made + 1e-4;
            }
        SWAP(u, s);
        SWAP(v, t);
    }
    return u[n + 1];
}

/* Waves in shallow water, on a staggered grid. */
static double shallow(long n, long rounds) {
    double *h = randoms(n * n), *u = randoms(n * n), *v = randoms(n * n), *depth = randoms(n * n);
    while (rounds--) {
        for (long c = n; c < n * n - n; c++) {
            u[c] -= 0.1 * (h[c + 1] - h[c]);
            v[c] -= 0.1 * (h[c + n] - h[c]);
        }
        for (long c = n; c < n * n - n; c++)
            h[c] -= 0.1 * (depth[c] * (u[c] + v[c]) - depth[c - 1] * u[c - 1] - depth[c - n] * v[c - n]);
    }
    return h[n + 1];
}

/* Smooths a picture but for its edges, by Perona and Malik's diffusion. */
static double edges(long n, long rounds) {
    double *u = randoms(n * n), *v = randoms(n * n);
    while (rounds--) {
        for (long i = 1; i < n - 1; i++)
            for (long c = i * n + 1; c < (i + 1) * n - 1; c++) {
                double w = u[c - 1] - u[c], e = u[c + 1] - u[c], s = u[c - n] - u[c], t = u[c + n] - u[c];
                v[c] = u[c] + 0.1 * (w / (1 + w * w) + e / (1 + e * e) + s / (1 + s * s) + t / (1 + t * t));
            }
        SWAP(u, v);
    }
    return u[n + 1];
}
