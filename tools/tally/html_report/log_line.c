#include "log_line.h"

#include <glib.h>
#include <jansson.h>
#include <string.h>

#include "core/lib/frame.h"
#include "tally/console.h"

#define MAX_LINE_BYTES (16 * KIB)
#define MAX_TIME_BYTES 32
#define ESCAPE         '\033'

/* How syslog daemons, `cat -v` and others spell the ends of a line. */
static const char *const spelt_line_ends[] = {"#012", "#015", "^M", "\\n", "\\r", "<LF>", "<CR>"};

struct line_reader {
    void (*take)(void *context, enum log_speaker speaker, const char *text);
    void *context;
    bool is_guests; /* the rest of the line is */
};

static bool is_name_char(char c)
{
    return g_ascii_isalnum(c) || c == '-' || c == '_' || c == '.';
}

static char *start_of_name(const char *line, char *end)
{
    while (end > line && is_name_char(end[-1]))
        end--;
    return end;
}

/* ECMA-48, 5.4. Returns what follows the sequence. */
static const char *skip_sequence(const char *at)
{
    if (*++at == '[')
        for (at++; *at >= '0' && *at <= '?';)
            at++;
    while (*at >= ' ' && *at <= '/')
        at++;
    return at + (*at >= '0' && *at <= '~');
}

/* A sequence may be all that parts the logger's last word from a VM's name. */
static void remove_sequences(char *line)
{
    char *to = line;

    for (const char *at = line; *at;) {
        if (*at != ESCAPE) {
            *to++ = *at++;
            continue;
        }
        at = skip_sequence(at);
        if (to > line && is_name_char(to[-1]) && is_name_char(*at))
            *to++ = ' ';
    }
    *to = '\0';
}

/* Whether a time such as 12:34:56.789Z or 12:34:56,789+01:00 stands before the bar. */
static bool ends_time_of_day(const char *line, const char *bar)
{
    static GRegex *time_of_day;
    const char *from = bar - MIN(bar - line, MAX_TIME_BYTES);

    time_of_day = time_of_day
                      ?: g_regex_new("\\d:\\d\\d:\\d\\d([.,]\\d+)?(Z|[-+]\\d\\d:?\\d\\d)?$",
                                     G_REGEX_RAW, 0, NULL);
    return g_regex_match_full(time_of_day, from, bar - from, 0, 0, NULL, NULL);
}

/* The mark of an empty line may have lost its space. */
static char *find_guest(char *line)
{
    for (char *bar = line; (bar = strchr(bar, '|')); bar++) {
        char *name = start_of_name(line, bar);

        if (name < bar && (bar[1] == ' ' || !bar[1]) && !ends_time_of_day(line, bar))
            return name;
    }
    return NULL;
}

static char *find_report(char *line)
{
    char *mark = strstr(line, LOG_REPORT_MARK), *name = mark ? start_of_name(line, mark) : NULL;

    return name == mark ? NULL : name;
}

static enum log_speaker find_speaker(char *line, char **start)
{
    char *guest = find_guest(line), *report = find_report(line);

    if (report && (!guest || report < guest)) {
        *start = report;
        return LOG_REPORT;
    }
    /* A journal's tag may be "tally: " too, so the last one is the hypervisor's. */
    *start = guest ?: g_strrstr(line, TALLY_LINE_PREFIX);
    if (*start)
        return guest ? LOG_GUEST : LOG_HYPERVISOR;
    for (*start = line; **start && !g_ascii_isgraph(**start);)
        ++*start;
    return LOG_OTHER;
}

/* A log of JSON, YAML or KEY="VALUE" has the text as a string, and other fields after it. */
static void unquote(char *text, char quote)
{
    json_auto_t *string =
        quote == '"' ? json_loads(text - 1, JSON_DECODE_ANY | JSON_DISABLE_EOF_CHECK, NULL) : NULL;

    if (string)
        g_strlcpy(text, json_string_value(string), strlen(text) + 1);
    else if (strchr(text, quote))
        *strchr(text, quote) = '\0';
}

static void remove_line_end(char *text)
{
    g_strchomp(text);
    for (size_t i = 0; i < ARRAY_SIZE(spelt_line_ends); i++)
        if (g_str_has_suffix(text, spelt_line_ends[i]))
            text[strlen(text) - strlen(spelt_line_ends[i])] = '\0';
}

static void take_piece(struct line_reader *reader, char *piece)
{
    enum log_speaker speaker = LOG_GUEST;
    char *text = piece;

    remove_sequences(piece);
    if (!reader->is_guests)
        speaker = find_speaker(piece, &text);
    reader->is_guests = speaker == LOG_GUEST;
    if (speaker != LOG_OTHER && text > piece && (text[-1] == '"' || text[-1] == '\''))
        unquote(text, text[-1]);
    remove_line_end(text);
    if (*text)
        reader->take(reader->context, speaker, text);
}

/*
 * A return starts the line anew, as on a terminal. An attached guest can send one too, so there it
 * does not end the guest's text, unless the file has no other line ends.
 */
void log_read_lines(struct blob file,
                    void (*take)(void *context, enum log_speaker speaker, const char *text),
                    void *context)
{
    struct line_reader reader = {take, context, false};
    bool has_line_feeds = file.size && memchr(file.data, '\n', file.size - 1);
    struct frame_decoder decoder = {0};
    char piece[MAX_LINE_BYTES];
    size_t length = 0;

    for (size_t i = 0; i <= file.size; i++) {
        uint8_t byte = i < file.size ? file.data[i] : '\n';

        if (frame_decode(&decoder, byte) != FRAME_TEXT)
            continue;
        if (byte != '\n' && byte != '\r') {
            piece[length] = (char)byte;
            length += byte && length < sizeof(piece) - 1;
            continue;
        }
        piece[length] = '\0';
        if (length)
            take_piece(&reader, piece);
        length = 0;
        reader.is_guests &= byte == '\r' && has_line_feeds;
    }
}
