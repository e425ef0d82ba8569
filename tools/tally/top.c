#include <curses.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "cli/clock.h"
#include "cli/terminal.h"
#include "command.h"
#include "core/lib/config_value.h"
#include "top/frame.h"

#define LEAST_DELAY_MS 10
#define KEYS_HELP      "q quits; p shows or hides processes; arrows and page keys scroll"
/* A resized terminal makes no file readable, so ncurses is asked this often. */
#define KEYS_MS 200

static const char usage[] =
    "Usage: tally top [OPTION...] TARGET\n"
    "Show the VMs, the most expensive exit reasons and the cores as they run. Press q to end.\n"
    "To a file or a pipe, one frame after another is written as plain text.\n"
    "\n" TARGET_HELP;

enum top_option {
    DELAY,
    ITERATIONS,
    STDIO
};

static const struct option_spec specs[] = {
    [DELAY] = {"d,delay", "SECONDS", "the time between frames (default 1)"},
    [ITERATIONS] = {"n,iterations", "N", "end after that many frames"},
    [STDIO] = {"stdio", NULL, "write plain text, even to a terminal"},
};

struct top {
    struct session session;
    uint64_t delay_ms;
    unsigned iterations, shown;
    bool is_plain;
    struct counter_set counters;
    struct working_sets working_sets;
    struct processes processes;
    SCREEN *screen; /* NULL for plain text */
    char *frame;
    int first_line;
};

static bool take_option(void *settings, unsigned index, const char *value, struct text *cause)
{
    struct top *top = settings;

    if (index == STDIO)
        return top->is_plain = true;
    if (index == ITERATIONS)
        return config_read_number(value, 1, INT_MAX, &top->iterations, cause);
    return options_read_seconds(value, &top->delay_ms, cause) &&
           (top->delay_ms >= LEAST_DELAY_MS ||
            text_fail(cause, "the least is %ums", LEAST_DELAY_MS));
}

static void leave_screen(void *context)
{
    struct top *top = context;

    if (top->screen && !isendwin())
        endwin();
}

static void enter_screen(struct top *top)
{
    if (top->is_plain || !isatty(STDIN_FILENO) || !isatty(STDOUT_FILENO) ||
        terminal_is_in_background())
        return;
    terminal_remember();
    top->screen = newterm(NULL, stdout, stdin);
    if (!top->screen)
        return;
    cbreak();
    noecho();
    keypad(stdscr, true);
    nodelay(stdscr, true);
    curs_set(0);
}

static void draw(struct top *top)
{
    const char *line = top->frame ?: "Counting...\n";
    int line_count = 0;

    for (const char *at = line; *at; at++)
        line_count += *at == '\n';
    top->first_line = MAX(MIN(top->first_line, line_count - (LINES - 1)), 0);
    erase();
    for (int row = -top->first_line; *line && row < LINES - 1; row++) {
        int length = (int)strcspn(line, "\n");
        bool is_heading = memmem(line, (size_t)length, "EXITS/s", strlen("EXITS/s")) ||
                          strncmp(line, WORKING_SET_HEADING, strlen(WORKING_SET_HEADING)) == 0;

        attrset(is_heading ? A_REVERSE : A_NORMAL);
        if (row >= 0)
            mvaddnstr(row, 0, line, MIN(length, COLS));
        line += length + 1;
    }
    attrset(A_BOLD);
    mvaddnstr(LINES - 1, 0, KEYS_HELP, COLS - 1);
    refresh();
}

static bool start_counting(struct top *top)
{
    struct session *session = &top->session;

    return counter_set_open(&top->counters, session, NULL,
                            session->choice.regions ? TALLY_SET_REGIONS : 0) &&
           (!processes_are_wanted(&top->processes) ||
            processes_attach(&top->processes, &top->counters)) &&
           counter_set_start(&top->counters);
}

/* Each switch of tasks costs an exit, so the guests pay for the view only while it is shown. */
static bool toggle_processes(struct top *top)
{
    struct processes *processes = &top->processes;

    if (!tally_runs_scripts(top->session.tally))
        return true;
    processes->per_process = !processes_are_wanted(processes);
    processes->per_thread = false;
    processes->pids = processes->tids = NULL;
    counter_set_close(&top->counters);
    top->counters = (struct counter_set){0};
    return start_counting(top);
}

/* Returns false to quit. */
static bool take_keys(struct top *top)
{
    for (int key; (key = getch()) != ERR;) {
        if (key == 'q' || key == 'Q' || (key == 'p' && !toggle_processes(top)))
            return false;
        top->first_line += (key == KEY_DOWN) - (key == KEY_UP) +
                           ((key == KEY_NPAGE) - (key == KEY_PPAGE)) * (LINES - 1);
    }
    draw(top);
    return true;
}

static bool make_frame(struct top *top)
{
    struct session *session = &top->session;
    const struct tally_reading *delta;
    g_autoptr(GPtrArray) tasks = NULL;
    size_t size;
    FILE *out;

    if (!session_check(session, tally_refresh(session->tally)))
        return false;
    /* The VM that has taken its place may have other cores. The next frame shows it. */
    if (counter_set_has_lost_vm(&top->counters)) {
        counter_set_close(&top->counters);
        top->counters = (struct counter_set){0};
        return session_check(session, choice_resolve(&session->choice, session->tally)) &&
               start_counting(top);
    }
    delta = counter_set_read(&top->counters, TALLY_READ_REASONS);
    if (!delta ||
        (processes_are_wanted(&top->processes) && !(tasks = processes_read(&top->processes))) ||
        !working_sets_read(&top->working_sets, session))
        return false;
    working_sets_forget(&top->working_sets);
    working_sets_keep(&top->working_sets);
    free(top->frame);
    out = open_memstream(&top->frame, &size);
    need_memory(out);
    top_print_frame(out, session, top->counters.info->events, delta, &top->working_sets,
                    &top->processes, tasks);
    need_memory(fclose(out) == 0);
    top->shown++;
    return top->screen || (printf("%s\n", top->frame) > 0 && fflush(stdout) == 0) ||
           session_lose_output(session);
}

/* A running machine's VMs may stop and start again, but a booted one is over when they stop. */
static void show_frames(struct top *top)
{
    struct session *session = &top->session;
    uint64_t due = clock_ms() + top->delay_ms;

    while (!top->screen || take_keys(top)) {
        enum session_wake wake =
            session_wait(session, top->screen ? STDIN_FILENO : -1, MIN(due, clock_ms() + KEYS_MS));
        bool is_over = wake == SESSION_STOPPED && session_has_own_vms(session);

        if (wake == SESSION_FAILED || wake == SESSION_CUT_SHORT)
            return;
        if (clock_ms() < due && !is_over)
            continue;
        if (!make_frame(top) || is_over || (top->shown && top->shown == top->iterations))
            return;
        due = clock_ms() + top->delay_ms;
    }
}

static int top_main(int argc, char **argv)
{
    static struct top top = {.delay_ms = SECOND_MS};
    struct session *session = &top.session;
    struct target_usage groups = {
        .text = usage,
        .groups = {{"Frames", specs, ARRAY_SIZE(specs), take_option, &top},
                   choice_options(&session->choice),
                   processes_options(&top.processes),
                   working_set_options(&top.working_sets)},
    };

    target_parse(&session->target, argc, argv, &groups);
    session->is_passive = true;
    session->context = &top;
    session->before_message = leave_screen;
    if (session_open(session) && working_sets_read(&top.working_sets, session) &&
        start_counting(&top) && session_start(session)) {
        enter_screen(&top);
        show_frames(&top);
    }
    leave_screen(&top);
    if (top.screen && top.frame)
        fputs(top.frame, stdout);
    counter_set_close(&top.counters);
    processes_release(&top.processes);
    return session_close(session);
}

const struct command top_command = {"top", "watch VMs, cores and exits live", top_main};
