/* A 32-bit Multiboot kernel that counts the primes below 20,000 and halts. See ../recipes.md. */
#define COM1 0x3f8

__asm__(".text\n"
        ".align 4\n"
        ".long 0x1badb002, 0, -0x1badb002\n" /* the Multiboot header */
        ".globl _start\n"
        ".type _start, @function\n"
        "_start: mov $0x200000, %esp\n" /* free memory, above the kernel */
        "        xor %ebp, %ebp\n"
        "        call kernel_main\n"
        "        cli\n"
        "        hlt\n"
        ".size _start, . - _start\n");

static void put_char(char c)
{
    __asm__ volatile("outb %0, %1" : : "a"(c), "d"((unsigned short)COM1));
}

static void put_number(unsigned number)
{
    if (number >= 10)
        put_number(number / 10);
    put_char('0' + number % 10);
}

static int is_prime(unsigned number)
{
    for (unsigned divisor = 2; divisor * divisor <= number; divisor++)
        if (number % divisor == 0)
            return 0;
    return 1;
}

static unsigned count_primes(unsigned limit)
{
    unsigned count = 0;

    for (unsigned number = 2; number < limit; number++)
        count += is_prime(number);
    return count;
}

void kernel_main(void)
{
    put_number(count_primes(20000));
    put_char('\n');
}
