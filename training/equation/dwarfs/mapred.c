/* Independent random trials of size n, and their sum. Build with -Dkernel=NAME. */
#include "kernel.h"

static double normal(void) { return sqrt(-2 * log(1 - uniform())) * cos(2 * M_PI * uniform()); }

/* The volume of a ball in n dimensions. */
static double ball(long n, long rounds) {
    long inside = 0;
    while (rounds--) {
        double r2 = 0;
        for (long k = 0; k < n; k++) r2 += pow(uniform(), 2);
        inside += r2 < 1;
    }
    return inside;
}

/* An option on a price's mean over n days. */
static double asian(long n, long rounds) {
    double value = 0;
    while (rounds--) {
        double price = 1, sum = 0;
        for (long day = 0; day < n; day++) sum += price *= exp(0.01 * normal());
        value += fmax(sum / n - 1, 0);
    }
    return value;
}

/* The variance of a mean, by resampling n values. */
static double bootstrap(long n, long rounds) {
    double *values = randoms(n), squares = 0;
    while (rounds--) {
        double sum = 0;
        for (long k = 0; k < n; k++) sum += values[draw() % n];
        squares += pow(sum / n - 0.5, 2);
    }
    return squares;
}

/* Metropolis chains of n moves in a double well. */
static double metropolis(long n, long rounds) {
    double sum = 0;
    while (rounds--) {
        double x = 0, energy = 1;
        for (long k = 0; k < n; k++) {
            double y = x + uniform() - 0.5, tried = (y * y - 1) * (y * y - 1);
            if (tried < energy || uniform() < exp(energy - tried)) x = y, energy = tried;
            sum += x * x;
        }
    }
    return sum;
}

/* The wait of n customers in a queue. */
static double customers(long n, long rounds) {
    double sum = 0;
    while (rounds--) {
        double wait = 0;
        for (long k = 0; k < n; k++)
            sum += wait = fmax(wait - 0.9 * log(1 - drand48()) + log(1 - drand48()), 0);
    }
    return sum;
}
