/* Graph traversal, where the paper puts its sorts: quicksort of n keys. */
#include "kernel.h"

static void sort(uint32_t *key, long low, long high) {
    while (low < high) {
        uint32_t pivot = key[(low + high) / 2];
        long i = low, j = high;
        while (i <= j) {
            while (key[i] < pivot) i++;
            while (key[j] > pivot) j--;
            if (i > j) break;
            uint32_t held = key[i];
            key[i++] = key[j], key[j--] = held;
        }
        sort(key, low, j);
        low = i;
    }
}

static double kernel(long n, long rounds) {
    uint32_t *key = calloc(n, sizeof *key);
    while (rounds--) {
        for (long i = 0; i < n; i++) key[i] = draw();
        sort(key, 0, n - 1);
    }
    return key[n / 2];
}
