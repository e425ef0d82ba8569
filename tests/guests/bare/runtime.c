/* The command line, the console and the way out. */
#include "runtime.h"

#include "apic.h"
#include "core/lib/string.h"
#include "core/lib/text.h"

#define PORT_EXIT          0xf4
#define UART_CAN_SEND      BIT(5)
#define PIC_PRIMARY_MASK   0x21
#define PIC_SECONDARY_MASK 0xa1

extern const struct scenario scenarios_start[], scenarios_end[];

uint32_t boot_magic;
const struct multiboot_info *boot_info;

static const char *speaker = "runtime";

static void console_write(const char *chars)
{
    for (; *chars; chars++) {
        while (!(port_read(UART_STATUS) & UART_CAN_SEND))
            continue;
        port_write(UART_DATA, *chars);
    }
}

static void say_list(const char *format, va_list arguments)
{
    struct text line = {0};

    text_add(&line, "%s.", speaker);
    text_add_list(&line, format, arguments);
    console_write(line.chars);
    console_write("\n");
}

void say(const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    say_list(format, arguments);
    va_end(arguments);
}

void say_number(const char *key, uint64_t value)
{
    say("%s=%lu", key, value);
}

void guest_exit(uint8_t value)
{
    port_write(PORT_EXIT, value);
    halt_forever();
}

void guest_fail(const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    say_list(format, arguments);
    va_end(arguments);
    guest_exit(1);
}

static size_t length_before(const char *text, char stop)
{
    size_t length = 0;

    while (text[length] && text[length] != ' ' && text[length] != stop)
        length++;
    return length;
}

static bool word_names(const char *word, const char *name)
{
    size_t length = length_before(word, '=');

    return length == strlen(name) && memcmp(word, name, length) == 0;
}

static uint64_t word_number(const char *word)
{
    uint64_t number = 0;

    for (size_t i = length_before(word, '=') + 1; i < length_before(word, ' '); i++)
        number = 10 * number + (word[i] - '0');
    return number;
}

static const char *word_after(const char *word)
{
    word += length_before(word, ' ');
    while (*word == ' ')
        word++;
    return word;
}

static void word_run(const char *word)
{
    for (const struct scenario *scenario = scenarios_start; scenario != scenarios_end; scenario++) {
        if (word_names(word, scenario->name)) {
            speaker = scenario->name;
            scenario->run(word_number(word));
            return;
        }
    }
    guest_fail("unknown_word=%s", word);
}

void guest_main(uint32_t magic, const struct multiboot_info *info)
{
    /* By Multiboot's custom, the first word is the kernel's own name. */
    const char *first = word_after(physical(info->command_line));

    boot_magic = magic;
    boot_info = info;
    traps_init();
    port_write(PIC_PRIMARY_MASK, UINT8_MAX);
    port_write(PIC_SECONDARY_MASK, UINT8_MAX);
    apic_init();
    for (const char *word = first; *word; word = word_after(word)) {
        if (word_names(word, "again"))
            word = first;
        word_run(word);
    }
    guest_exit(0);
}
