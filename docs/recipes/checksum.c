/*
 * Checksums 5,000 blocks. It asks the CPU about SSE4.2 for every block, which is slow in a VM.
 * With -DASK_ONCE it remembers the answer. See ../recipes.md.
 */
#include <cpuid.h>
#include <nmmintrin.h>
#include <stdbool.h>
#include <stdio.h>

#define BLOCKS      5000
#define BLOCK_BYTES 512

static __attribute__((noinline)) bool has_sse42(void)
{
    static unsigned eax, ebx, ecx, edx;

#ifdef ASK_ONCE
    if (!ecx)
#endif
        __cpuid(1, eax, ebx, ecx, edx);
    return ecx & bit_SSE4_2;
}

static __attribute__((target("sse4.2"))) unsigned add_block(unsigned sum, const char *block)
{
    for (int i = 0; i < BLOCK_BYTES; i++)
        sum = _mm_crc32_u8(sum, block[i]);
    return sum;
}

int main(void)
{
    static char block[BLOCK_BYTES] = "some data";
    unsigned sum = 0;

    for (int i = 0; i < BLOCKS; i++) {
        if (!has_sse42())
            return 1;
        sum = add_block(sum, block);
    }
    printf("%08x\n", sum);
}
