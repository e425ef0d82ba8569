/*
 * `tally stat --compare`. The two commands are one guest's programs, which take turns at stat's
 * runs. The runs' rows of JSON go to memory, and are then read as `tally compare` reads a file.
 */
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "session/results.h"
#include "stat.h"

#define USUAL_RUNS    5
#define USUAL_WARMUPS 1
#define NOT_GIVEN     UINT_MAX

#define SHELL_SYNTAX "|&;<>()$`*?[{~#!\n"

static const struct option_spec specs[] = {
    {"compare", "'A' 'B'", "run two commands in turn, and compare them (default: -r 5 --warmup 1)"},
};

/* Whether it is more than words, some of them quoted. */
static bool needs_shell(const char *command)
{
    const char *first = command + strspn(command, " \t");
    char quote = 0;

    for (const char *at = command; *at; at++) {
        if (*at == '\\' && quote != '\'' && at[1])
            at++;
        else if (quote ? *at == quote : *at == '\'' || *at == '"')
            quote = (char)(quote ? 0 : *at);
        else if (quote != '\'' && strchr(quote ? "$`" : SHELL_SYNTAX, *at))
            return true;
    }
    return first[strcspn(first, " \t=/")] == '=';
}

/* If one needs a shell both get one, so that its work is no part of the difference. */
static bool make_programs(struct stat_job *job, struct text *cause)
{
    const char *const *commands = job->comparing.commands;
    bool has_shell = needs_shell(commands[0]) || needs_shell(commands[1]);
    char **words[2];

    for (unsigned i = 0; i < 2; i++) {
        if (has_shell && commands[i][strspn(commands[i], " \t\n")])
            words[i] = g_strdupv((char **)(const char *[]){"sh", "-c", commands[i], NULL});
        else if (!g_shell_parse_argv(commands[i], NULL, &words[i], NULL))
            return text_fail(cause, "command %c is empty, or lacks a closing quotation mark",
                             side_letter(i));
    }
    job->session.target.arguments = words[0];
    job->session.target.guest.second_program = (const char *const *)words[1];
    return true;
}

static bool take_commands(void *settings, unsigned index, const char *value, struct text *cause)
{
    struct stat_job *job = settings;
    const char **commands = job->comparing.commands;

    (void)index;
    if (commands[1])
        return text_fail(cause, "it may be given only once");
    if (!value || *value == '-')
        return text_fail(cause, "two commands must follow at once, each in quotation marks, as in "
                                "--compare './old -n 9' './new -n 9'");
    commands[commands[0] != NULL] = value;
    return !commands[1] || make_programs(job, cause);
}

struct option_group stat_compare_options(struct stat_job *job)
{
    job->session.target.guest.warmups = NOT_GIVEN;
    return (struct option_group){"Two commands", specs, ARRAY_SIZE(specs), take_commands, job};
}

void stat_compare_settle(struct stat_job *job)
{
    struct stat_comparing *comparing = &job->comparing;
    struct stat_options *options = &job->options;
    unsigned *warmups = &job->session.target.guest.warmups;

    if (*warmups == NOT_GIVEN)
        *warmups = stat_compares(job) && !job->session.choice.regions ? USUAL_WARMUPS : 0;
    if (!stat_compares(job) && comparing->options.given)
        usage_error("stat", "--compare is needed for the option", comparing->options.given);
    if (!stat_compares(job))
        return;
    if (options->separator || options->interval_ms)
        usage_error("stat", "--compare does not go with", options->separator ? "-x" : "-I");
    if (options->repeats_for_ever || options->counts_nothing)
        usage_error("stat", "--compare does not go with",
                    options->counts_nothing ? "--null" : "-r 0");
    if (job->session.local.words)
        usage_error("stat", "--compare counts its own guest, so on a --port it does not go with",
                    job->session.choice.vm_name ? "--vm" : "sleep");
    if (options->json)
        comparing->options.format = COMPARE_JSON;
    options->json = true;
    options->runs = 2 * (options->runs ?: USUAL_RUNS);
}

static bool is_gated(const struct gate *gate, const char *name)
{
    struct event_name parsed = event_name_parse(name);
    bool is_same = strcmp(parsed.key, gate->key) == 0;

    g_free(parsed.shown);
    g_free(parsed.key);
    return is_same;
}

static bool counts(const struct stat_job *job, const struct gate *gate)
{
    const struct tally_events *events = job->counters.info->events;
    bool found = strcmp(gate->key, SECONDS_NAME) == 0 || strcmp(gate->key, EXITS_NAME) == 0;

    for (unsigned i = 0; !found && i < events->count; i++)
        found = is_gated(gate, events->list[i].name);
    for (unsigned i = 0; !found && i < job->metrics.count; i++)
        found = is_gated(gate, metric_title(tally_metric(job->metrics.list, i)).chars);
    return found;
}

bool stat_compare_begin(struct stat_job *job)
{
    struct stat_comparing *comparing = &job->comparing;
    const GArray *gates = comparing->options.gates;

    if (!stat_compares(job))
        return true;
    for (unsigned i = 0; gates && i < gates->len; i++) {
        const struct gate *gate = &g_array_index(gates, struct gate, i);

        if (!counts(job, gate))
            return session_check(
                &job->session,
                tally_fail(TALLY_ERROR_INVALID,
                           "--fail-above names %s, which is not counted; add it with -e or -M",
                           gate->name));
    }
    comparing->out = job->out;
    job->out = open_memstream(&comparing->rows, &comparing->size);
    need_memory(job->out);
    return true;
}

bool stat_compare_goes_on(struct stat_job *job)
{
    struct session *session = &job->session;
    unsigned turn = (job->run - 1) % 2;

    if (!stat_compares(job))
        return true;
    if (session->status) {
        say("command %c ended with status %d, so nothing is compared: %s", side_letter(turn),
            session->status, job->comparing.commands[turn]);
        session->status = STATUS_GUEST_FAILED;
        return false;
    }
    return session_check(session,
                         tally_program_waits(session->tally) ||
                             tally_fail(TALLY_ERROR_UNSUPPORTED,
                                        "--compare needs a kernel with virtio-fs and overlayfs"));
}

void stat_compare_end(struct stat_job *job)
{
    struct stat_comparing *comparing = &job->comparing;
    struct session *session = &job->session;
    struct measurement sides[2] = {{.title = comparing->commands[0]},
                                   {.title = comparing->commands[1]}};
    struct text cause = {0};
    bool is_sound = job->taken >= 2 && (!session->status || session->status == session->cut_short);

    need_memory(fclose(job->out) == 0);
    job->out = comparing->out;
    for (unsigned i = 0; is_sound && i < 2; i++)
        is_sound = session_check(
            session,
            measurement_read(&sides[i], comparing->rows, comparing->size,
                             (struct row_choice){.turn = i, .turns = 2}, &cause) ||
                tally_fail(TALLY_ERROR_STATE, "nothing of command %c was counted", side_letter(i)));
    if (is_sound) {
        int status;

        if (!job->options.appends)
            results_replace(job->out);
        status = compare(sides, &comparing->options, job->out);
        session->status = session->status ?: status;
        results_flush(session, job->out);
    }
    measurement_release(&sides[0]);
    measurement_release(&sides[1]);
    free(comparing->rows);
}
