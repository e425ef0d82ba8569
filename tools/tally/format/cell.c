#include "cell.h"

#include <stdio.h>

#include "core/lib/text.h"

#define NO_FIGURE "-"

bool cell_omits_commas;

/* printf's ' flag would group only in some locales. */
struct cell cell_count(bool known, uint64_t count)
{
    struct cell cell = {NO_FIGURE};
    struct text digits = {0};
    char *at = cell.chars;

    text_add(&digits, "%lu", count);
    for (size_t i = 0; known && i < digits.length; i++) {
        if (i && !cell_omits_commas && (digits.length - i) % 3 == 0)
            *at++ = ',';
        *at++ = digits.chars[i];
    }
    return cell;
}

struct cell cell_milliseconds(uint64_t ns)
{
    struct cell cell;

    snprintf(cell.chars, sizeof(cell.chars), "%.2f", (double)ns / 1e6);
    return cell;
}

struct cell cell_share(uint64_t part, uint64_t whole)
{
    struct cell cell = {NO_FIGURE};

    if (whole)
        snprintf(cell.chars, sizeof(cell.chars), "%.2f%%", 100 * (double)part / (double)whole);
    return cell;
}

struct cell cell_ratio(double above, double below)
{
    struct cell cell = {NO_FIGURE};

    if (below > 0)
        snprintf(cell.chars, sizeof(cell.chars), "%.4f", above / below);
    return cell;
}
