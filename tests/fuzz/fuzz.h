/* What the fuzzers share. Each defines the first two functions. */
#pragma once

#include "core/lib/frame.h"
#include "guest_test.h"

/* Calls seed_add() for a few sound inputs. */
void fuzz_make_seeds(void);

/* The input is ours to read only, in an allocation of exactly its size. */
void fuzz_one(struct wire_reader *);

void seed_add(const void *bytes, size_t size);

/* For inputs that are a series of pieces, each after its size. */
void piece_put(struct wire_writer *seed, const void *bytes, size_t size);
void piece_put_numbers(struct wire_writer *seed, const uint64_t *numbers, size_t count);
struct blob piece_get(struct wire_reader *input);

#define NUMBERS(...) (uint64_t[]){__VA_ARGS__}, ARRAY_SIZE(((uint64_t[]){__VA_ARGS__}))

#define SEED_BYTES 2048

static inline bool input_is_left(const struct wire_reader *input)
{
    return input->at < input->size;
}
