/*
 * What the parts of `tally stat` share. ../stat.c counts, and the others present. For tally's main
 * thread.
 */
#pragma once

#include "compare/compare.h"
#include "format/cell.h"
#include "format/sheet.h"
#include "metrics.h"
#include "session/control.h"
#include "session/processes.h"
#include "session/working_set.h"
#include "tally/topology.h"

struct stat_options {
    char *events; /* every -e, joined; NULL for the default ones */
    const char *separator, *path;
    unsigned interval_ms, interval_count, runs; /* each 0 if it was not given */
    bool json, gated, raw, per_core, per_vm, per_reason;

    unsigned detail;    /* how often -d was given */
    unsigned set_flags; /* of --all-user and --all-kernel */
    bool counts_nothing, groups_events, unscaled;
    bool repeats_for_ever, syncs; /* with the first, `runs` is 1 */
    const char *pre, *post;
    enum tally_core_type core_type;
    const struct stat_level *level; /* by which cores are added up, or NULL */
    bool summary, bare_summary, clears_screen, lists_runs, appends;
    FILE *log; /* of --log-fd, or NULL */
};

struct stat_level {
    enum tally_level level;
    const char *title, *key; /* for a table and for JSON */
    const char *label;       /* what -x shows before the number */
};

/* The chosen cores that share one thing of the options' level. */
struct core_group {
    struct text title, label;
    unsigned number, count;
    bool cores[MAX_CORES];
};

/* One table, or one block of -x's rows. */
struct section {
    struct text title, label; /* such as "vm web on core 1" and "web/CPU1" */
    bool has_self;
    const struct core_group *group; /* or NULL */
    struct sheet sheet;
    struct metric_figure (*metrics)[TALLY_SELF]; /* for each metric and side, or NULL */
};

/* For --compare. */
struct stat_comparing {
    const char *commands[2]; /* NULL without it */
    struct compare_options options;
    FILE *out; /* the job's own, while that goes to `rows` */
    char *rows;
    size_t size;
};

struct stat_job {
    struct session session;
    struct stat_options options;
    FILE *out;
    struct counter_set counters;
    struct working_sets working_sets;
    struct processes processes;
    struct stat_comparing comparing;
    struct stat_metrics metrics;
    GPtrArray *task_sums;      /* of struct task_counts, for the sections' runs */
    unsigned run;              /* from 1 */
    unsigned taken;            /* runs or intervals */
    uint64_t from_tsc, to_tsc; /* of the interval being shown, since counting began */
    bool was_stopped;          /* by --control */
    bool has_activity;         /* some vCPU was counted */
    struct stat_caveats {
        bool was_ever_on, has_bounds, wide_ticks, wide[TALLY_MAX_SET_EVENTS];
        unsigned notes; /* as in tally_correction */
    } caveats;          /* of any table so far */
    struct control control;
    struct stat_switch {
        bool is_on, was_on;  /* the second since the last reading */
        bool awaits_program; /* whose start begins the delay */
        uint64_t on_at;      /* by clock_ms(), or NEVER */
        uint64_t began_tsc;
    } counting;
    struct stat_summary {
        struct tally_reading *start;
        GPtrArray *tasks; /* of struct task_counts, or NULL */
        bool was_on, is_shown;
    } summary;
    GArray *run_seconds; /* of double, for --table */
    GArray *groups;      /* of struct core_group, or NULL */
    unsigned section_count;
    struct section *sections;
};

/* A core's own work goes on outside regions too, so it would mislead beside their counts. */
static inline bool stat_shows_self(const struct stat_job *job)
{
    return choice_is_system_wide(&job->session.choice) && !session_uses_regions(&job->session);
}

/* Whether HOST's count can be split by exit reason. */
static inline bool stat_has_reasons(const struct stat_job *job, unsigned event)
{
    const struct tally_event *it = &job->counters.info->events->list[event];

    if (event_is_available(it))
        return it->host && !job->counters.info->gated[event];
    /* One that was asked for by name keeps its rows, which say that it is not supported. */
    return it->host && job->options.events && (!job->options.gated || job->counters.info->note);
}

/* Whether the sheet has GUEST's count of the event, corrected and with an error bound. */
static inline bool stat_has_bound(const struct stat_job *job, const struct sheet *sheet,
                                  unsigned event)
{
    enum tally_source source = sheet->events->list[event].source;

    /* A clock's is that of the seconds. */
    if (source != TALLY_FROM_COUNTER && source != TALLY_FROM_USER_TIME &&
        source != TALLY_FROM_SYSTEM_TIME)
        return false;
    return job->counters.info->corrected[event] && sheet->bounds[event].runs &&
           sheet->figures[event][TALLY_GUEST].series.runs;
}

/* perf's unit for the event in tables and CSV, or NULL. JSON has every time in nanoseconds. */
static inline const char *stat_unit(const struct tally_event *event)
{
    return tally_event_is_clock(event) ? "msec" : event->source != TALLY_FROM_COUNTER ? "ns" : NULL;
}

static inline struct cell stat_cell(const struct tally_event *event, uint64_t value)
{
    return tally_event_is_clock(event) ? cell_milliseconds(value) : cell_count(true, value);
}

/* perf's words for a count that is missing. */
static inline const char *stat_absence(const struct tally_event *event)
{
    return event_is_available(event) ? "<not counted>" : "<not supported>";
}

static inline bool stat_prints_tables(const struct stat_job *job)
{
    return !job->options.json && !job->options.separator;
}

static inline double stat_seconds(const struct stat_job *job, uint64_t ticks)
{
    return ticks_to_ns(job->session.info, (double)ticks) / 1e9;
}

/* options.c. Exits after --help, and with a message on bad usage. */
void stat_parse(struct stat_job *job, int argc, char **argv);

/* events.c. Makes the list of events that -d, -n and --group ask for. It exits on bad usage. */
void stat_choose_events(struct stat_options *options);

/* cores.c. The second carries out --cputype and the options of the first, once a session is open.
 */
struct option_group stat_core_options(struct stat_options *options);
MUST_CHECK bool stat_group_cores(struct stat_job *job);
const struct core_group *stat_group_of(const struct stat_job *job, unsigned core); /* or NULL */

/*
 * switch.c turns the counters on and off, as --delay and --control say. The first comes before a
 * run's start, and the second after it. The third is session_wait(), and takes a `stop` for the
 * run's end.
 */
MUST_CHECK bool stat_switch_prepare(struct stat_job *job);
void stat_switch_begin(struct stat_job *job);
enum session_wake stat_switch_wait(struct stat_job *job, uint64_t until);
MUST_CHECK bool stat_switch(struct stat_job *job, bool on);

/* While the counters are off: --summary leaves out all that came before. */
MUST_CHECK bool stat_restart_summary(struct stat_job *job);

static inline unsigned stat_read_flags(const struct stat_job *job)
{
    return job->options.per_reason ? TALLY_READ_EXIT_TIMES : 0;
}

static inline bool stat_is_switched(const struct stat_job *job)
{
    return control_is_delayed(&job->control) || job->control.commands >= 0 || job->control.was_used;
}

/* How long the sheet's counts took, or NULL where regions leave that unknown. */
static inline const struct series *stat_elapsed_tsc(const struct stat_job *job,
                                                    const struct sheet *sheet)
{
    const struct series *program = &job->session.program.elapsed_tsc;

    if (!session_uses_regions(&job->session))
        return &sheet->elapsed_tsc;
    return program->runs && !job->options.interval_ms && !stat_is_switched(job) ? program : NULL;
}

/* runs.c, for --table. The first follows each whole run. */
void stat_note_run(struct stat_job *job);
void stat_print_runs(const struct stat_job *job);

/* sections.c. Replaces the sections by empty ones. */
void stat_make_sections(struct stat_job *job);

/* table.c, csv.c and json.c */
void stat_print_table(const struct stat_job *job, const struct section *section);
void stat_print_csv(const struct stat_job *job, const struct section *section);
void stat_print_csv_working_sets(const struct stat_job *job);
void stat_print_json(const struct stat_job *job, const struct tally_reading *reading);
void stat_print_json_of_metric(const struct stat_job *job, const struct section *section,
                               unsigned index, enum tally_side side);
void stat_print_json_of_tasks(const struct stat_job *job, const struct tally_reading *reading,
                              const GPtrArray *tasks);

/* tasks.c. The first takes a run or an interval, and the second lists what it has taken since. */
void stat_take_tasks(struct stat_job *job, const struct tally_reading *reading,
                     const GPtrArray *tasks);
void stat_print_tasks(struct stat_job *job);

/* notes.c: what a reader must know to trust the numbers. */
void stat_gather_caveats(struct stat_job *job, const struct sheet *sheet);
void stat_print_notes(const struct stat_job *job);

static inline bool stat_compares(const struct stat_job *job)
{
    return job->comparing.commands[0];
}

/*
 * compare.c. In their order: before and after the options are parsed, once the counters are open,
 * after each run, and in place of the printing. All but the last do nothing without --compare.
 */
struct option_group stat_compare_options(struct stat_job *job);
void stat_compare_settle(struct stat_job *job);
MUST_CHECK bool stat_compare_begin(struct stat_job *job);
bool stat_compare_goes_on(struct stat_job *job);
void stat_compare_end(struct stat_job *job);
