/* countdown ROUNDS STATUS: runs two instructions a round, writes to both streams, and exits. */
#include <stdio.h>
#include <stdlib.h>

int main(int argc, char **argv)
{
    unsigned long rounds;

    if (argc != 3)
        return EXIT_FAILURE;
    rounds = strtoul(argv[1], NULL, 10);
    __asm__ volatile("1: dec %0; jnz 1b" : "+r"(rounds));
    printf("counted down from %s\n", argv[1]);
    fputs("nothing went wrong\n", stderr);
    return (int)strtol(argv[2], NULL, 10);
}
