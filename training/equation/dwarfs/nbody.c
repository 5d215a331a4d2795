/* Forces among n particles in a unit box. Build with -Dkernel=NAME. */
#include "kernel.h"

typedef struct { double x, y, z, q; } particle;
enum { NEAR = 60 };

static particle *particles(long n) { return (particle *)randoms(4 * n); }

/* For each particle, those that lie within a radius, at most NEAR; a negative index ends them. */
static int *neighbours(particle *p, long n) {
    int *list = malloc(n * (NEAR + 1) * sizeof *list);
    double radius = cbrt(12.0 / n);
    for (long i = 0; i < n; i++) {
        int *own = list + i * (NEAR + 1), count = 0;
        for (long j = 0; j < n && count < NEAR; j++) {
            double x = p[i].x - p[j].x, y = p[i].y - p[j].y, z = p[i].z - p[j].z;
            if (j != i && x * x + y * y + z * z < radius * radius) own[count++] = j;
        }
        own[count] = -1;
    }
    return list;
}

/* Lennard-Jones forces from all pairs, with periodic images. */
static double argon(long n, long rounds) {
    particle *p = particles(n), *f = particles(n);
    while (rounds--)
        for (long i = 0; i < n; i++)
            for (long j = 0; j < i; j++) {
                double x = p[i].x - p[j].x, y = p[i].y - p[j].y, z = p[i].z - p[j].z;
                x -= (int)(2 * x), y -= (int)(2 * y), z -= (int)(2 * z);
                double r2 = x * x + y * y + z * z;
                if (r2 > 0.2) continue;
                double s2 = 1e-3 / r2, s6 = s2 * s2 * s2, force = 48 * s6 * (s6 - 0.5) * s2;
                f[i].x += force * x, f[i].y += force * y, f[i].z += force * z;
                f[j].x -= force * x, f[j].y -= force * y, f[j].z -= force * z;
            }
    return f[0].x;
}

/* Screened charges, from a list of neighbours. */
static double yukawa(long n, long rounds) {
    particle *p = particles(n), *f = particles(n);
    int *list = neighbours(p, n);
    while (rounds--)
        for (long i = 0; i < n; i++)
            for (int *j = list + i * (NEAR + 1); *j >= 0; j++) {
                double x = p[i].x - p[*j].x, y = p[i].y - p[*j].y, z = p[i].z - p[*j].z;
                double r = sqrt(x * x + y * y + z * z);
                double force = p[i].q * p[*j].q * exp(-9 * r) * (1 + 9 * r) / (r * r * r);
                f[i].x += force * x, f[i].y += force * y, f[i].z += force * z;
            }
    return f[0].x;
}

/* Smoothed-particle hydrodynamics: pressure and viscosity. */
static double droplets(long n, long rounds) {
    particle *p = particles(n), *v = particles(n), *f = particles(n);
    int *list = neighbours(p, n);
    double h = cbrt(12.0 / n);
    while (rounds--)
        for (long i = 0; i < n; i++) {
            particle sum = f[i];
            for (int *j = list + i * (NEAR + 1); *j >= 0; j++) {
                double x = p[i].x - p[*j].x, y = p[i].y - p[*j].y, z = p[i].z - p[*j].z;
                double r = sqrt(x * x + y * y + z * z), w = h - r;
                double push = (p[i].q + p[*j].q) * w * w / (2 * r * v[*j].q), drag = 0.1 * w;
                sum.x += push * x + drag * (v[*j].x - v[i].x);
                sum.y += push * y + drag * (v[*j].y - v[i].y);
                sum.z += push * z + drag * (v[*j].z - v[i].z);
            }
            f[i] = sum;
        }
    return f[0].x;
}

/* Accelerations and their derivatives, for Hermite's scheme in a star cluster. */
static double hermite(long n, long rounds) {
    particle *p = particles(n), *v = particles(n), *pull = particles(n), *jerk = particles(n);
    while (rounds--)
        for (long i = 0; i < n; i++) {
            particle a = pull[i], k = jerk[i];
            for (long j = 0; j < n; j++) {
                double x = p[j].x - p[i].x, y = p[j].y - p[i].y, z = p[j].z - p[i].z;
                double s = v[j].x - v[i].x, t = v[j].y - v[i].y, u = v[j].z - v[i].z;
                double inverse = 1 / (x * x + y * y + z * z + 1e-6);
                double m = p[j].q * inverse * sqrt(inverse);
                double closing = 3 * (x * s + y * t + z * u) * inverse;
                a.x += m * x, a.y += m * y, a.z += m * z;
                k.x += m * (s - closing * x), k.y += m * (t - closing * y);
                k.z += m * (u - closing * z);
            }
            pull[i] = a, jerk[i] = k;
        }
    return pull[0].x + jerk[0].x;
}

/* The electric potential at each charge, in single precision. */
static double coulomb(long n, long rounds) {
    float *x = malloc(5 * n * sizeof *x), *y = x + n, *z = y + n, *q = z + n, *potential = q + n;
    for (long k = 0; k < 5 * n; k++) x[k] = uniform();
    while (rounds--)
        for (long i = 0; i < n; i++) {
            float sum = 0;
            for (long j = 0; j < n; j++) {
                float a = x[i] - x[j], b = y[i] - y[j], c = z[i] - z[j];
                sum += q[j] / sqrtf(a * a + b * b + c * c + 1e-6f);
            }
            potential[i] += sum;
        }
    return potential[0];
}

/* Forces between magnetic dipoles. */
static double dipoles(long n, long rounds) {
    particle *p = particles(n), *m = particles(n), *f = particles(n);
    while (rounds--)
        for (long i = 0; i < n; i++)
            for (long j = 0; j < i; j++) {
                double x = p[i].x - p[j].x, y = p[i].y - p[j].y, z = p[i].z - p[j].z;
                double r2 = x * x + y * y + z * z, scale = 3 / (r2 * r2 * sqrt(r2));
                double a = m[i].x * x + m[i].y * y + m[i].z * z;
                double b = m[j].x * x + m[j].y * y + m[j].z * z;
                double c = m[i].x * m[j].x + m[i].y * m[j].y + m[i].z * m[j].z - 5 * a * b / r2;
                x = scale * (a * m[j].x + b * m[i].x + c * x), f[i].x += x, f[j].x -= x;
                y = scale * (a * m[j].y + b * m[i].y + c * y), f[i].y += y, f[j].y -= y;
                z = scale * (a * m[j].z + b * m[i].z + c * z), f[i].z += z, f[j].z -= z;
            }
    return f[0].x;
}
