/* Shared by the kernels. Each takes a size and a number of rounds, and prints a checksum. */
#include <math.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

static uint64_t state = 88172645463325252u;

static inline uint64_t draw(void) {
    state ^= state << 13;
    state ^= state >> 7;
    state ^= state << 17;
    return state;
}

static inline double uniform(void) { return (int64_t)(draw() >> 11) * 0x1p-53; }

static inline double *randoms(long count) {
    double *values = malloc(count * sizeof *values);
    for (long i = 0; i < count; i++) values[i] = uniform();
    return values;
}

static double kernel(long n, long rounds);

int main(int argc, char **argv) {
    if (argc != 3) return fprintf(stderr, "usage: %s SIZE ROUNDS\n", argv[0]), 2;
    printf("%g\n", kernel(atol(argv[1]), atol(argv[2])));
    return 0;
}
