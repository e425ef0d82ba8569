/* Spends its time in a function of its own, in the C library and in the kernel. */
#include <stdlib.h>
#include <unistd.h>

#define ROUNDS 4000

static __attribute__((noipa)) void own_work(void)
{
    for (volatile int i = 0; i < 1000; i++)
        continue;
}

int main(void)
{
    for (int round = 0; round < ROUNDS; round++) {
        own_work();
        for (int i = 0; i < 10; i++) {
            getppid();
            lrand48();
        }
    }
    return EXIT_SUCCESS;
}
