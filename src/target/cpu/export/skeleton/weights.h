/* The weights file: this header, then the weights as the kernels read them, all little-endian. */
#pragma once

#include <stdint.h>
#include <string.h>

#define WEIGHTS_MAGIC "Fusile weights\n"

enum { WEIGHTS_VERSION = 1, WEIGHTS_ALIGNMENT = 64 };

typedef struct {
    char magic[sizeof WEIGHTS_MAGIC];
    uint64_t version;
    uint64_t bytes; /* After the header; a multiple of the alignment. */
    uint64_t checksum;
} weights_header;

/* Against accidents, not forgery. Each step is invertible, so no change to one word goes unseen. */
static inline uint64_t weights_checksum(const char *weights, uint64_t bytes)
{
    uint64_t sum = bytes, word;
    for (uint64_t at = 0; at < bytes; at += sizeof word) {
        memcpy(&word, weights + at, sizeof word);
        sum = (sum ^ word) * UINT64_C(0x9e3779b97f4a7c15);
        sum ^= sum >> 32;
    }
    return sum;
}
