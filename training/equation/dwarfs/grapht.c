/* Walks through graphs and trees of n nodes. Build with -Dkernel=NAME. */
#include <string.h>
#include "kernel.h"

enum { DEGREE = 6 };

static int *picks(long count, long n) {
    int *values = malloc(count * sizeof *values);
    for (long k = 0; k < count; k++) values[k] = draw() % n;
    return values;
}

static double breadth(long n, long rounds) {
    int *edge = picks(DEGREE * n, n), *queue = picks(n, n), *depth = picks(n, n);
    while (rounds--) {
        memset(depth, 0, n * sizeof *depth);
        depth[queue[0] = rounds % n] = 1;
        for (long head = 0, tail = 1; head < tail; head++)
            for (int from = queue[head], *to = edge + DEGREE * from, k = 0; k < DEGREE; k++)
                if (!depth[to[k]]) depth[queue[tail++] = to[k]] = depth[from] + 1;
    }
    return depth[0];
}

/* Connected components, by union and find. */
static double components(long n, long rounds) {
    int *edge = picks(4 * n, n), *parent = picks(n, n);
    while (rounds--) {
        for (long i = 0; i < n; i++) parent[i] = i;
        for (long k = 0; k < 4 * n; k += 2) {
            int a = edge[k], b = edge[k + 1];
            while (parent[a] != a) a = parent[a] = parent[parent[a]];
            while (parent[b] != b) b = parent[b] = parent[parent[b]];
            if (a < b) parent[b] = a;
            else parent[a] = b;
        }
    }
    return parent[n - 1];
}

/* Builds a binary search tree. */
static double searchtree(long n, long rounds) {
    struct node { uint64_t key; struct node *left, *right; } *nodes = malloc(n * sizeof *nodes), *root = 0;
    while (rounds--) {
        root = 0;
        for (long i = 0; i < n; i++) {
            struct node **place = &root;
            nodes[i] = (struct node){draw(), 0, 0};
            while (*place) place = nodes[i].key < (*place)->key ? &(*place)->left : &(*place)->right;
            *place = nodes + i;
        }
    }
    return root->left - nodes;
}

/* Colours each node unlike its neighbours. */
static double colouring(long n, long rounds) {
    int *edge = picks(DEGREE * n, n), *colour = picks(n, DEGREE);
    while (rounds--)
        for (long i = 0; i < n; i++) {
            unsigned taken = 1u << colour[i];
            for (int k = 0; k < DEGREE; k++) taken |= 1u << colour[edge[DEGREE * i + k]];
            for (colour[i] = 0; taken & 1; taken >>= 1) colour[i]++;
        }
    return colour[0];
}
