/* What someone types at the console: a command, or input for the guest they are attached to. */
#include "core/control/operation.h"

#include "core/control/drops.h"
#include "core/memory/allocator.h"
#include "telemetry/serial.h"

#define PROMPT "tally: > "

/* A terminal cannot be made to wait, so this much of what it sends is kept for the guest. */
#define BACKLOG_BYTES (4 * MIB)

#define CONTROL(letter) ((letter)&0x1f)
#define KEY_DETACH      CONTROL(']')
#define KEY_ESCAPE      0x1b
#define KEY_DELETE      0x7f

static char command[MAX_COMMAND + 1];
static size_t typed; /* may exceed what `command` holds */
static uint8_t previous;
static enum {
    PLAIN,
    AFTER_ESCAPE,
    IN_SEQUENCE
} escape;
static struct vm *attached;
static const struct session *holder; /* NULL for the keyboard */
static uint64_t dropped;

const struct vm *console_attached(void)
{
    return attached;
}

DEFINE_OPERATION(console)
{
    if (attached && holder != call->session)
        return call_fail(call, TALLY_ERROR_BUSY, "someone else is attached to %s",
                         attached->config->name);
    serial_say("attached to %s; Ctrl-] leaves", call->vm->config->name);
    attached = call->vm;
    holder = call->session;
    return true;
}

static bool is_held_by(const struct session *session)
{
    return attached && holder == session;
}

void console_release(const struct session *session)
{
    if (is_held_by(session))
        attached = NULL;
}

static bool is_off_for_good(const struct vm *vm)
{
    return vm_state(vm) == VM_OFF && !supervisor_will_start(vm);
}

/* A start empties the ring, so nothing goes there between two runs. */
static uint32_t input_room(const struct vm *vm)
{
    return vm_state(vm) == VM_OFF || supervisor_will_start(vm) ? 0 : ring_room(&vm->console_input);
}

static size_t give_input(const uint8_t *bytes, size_t size)
{
    uint32_t room = attached->console_backlog.bytes ? 0 : input_room(attached);

    if (is_off_for_good(attached))
        return size;
    size = MIN(size, room);
    if (size) {
        ring_put(&attached->console_input, bytes, (uint32_t)size);
        vcpu_request(attached->vcpus[0], REQUEST_INPUT);
    }
    return size;
}

void console_pass_backlog(struct vm *vm)
{
    struct ring *backlog = &vm->console_backlog;
    uint32_t room = input_room(vm);
    uint8_t byte;

    for (uint32_t i = 0; i < room && ring_get(backlog, &byte, 1); i++)
        ring_put(&vm->console_input, &byte, 1);
    if (room)
        vcpu_request(vm->vcpus[0], REQUEST_INPUT);
    if (ring_used(backlog) && !is_off_for_good(vm))
        return;
    if (ring_used(backlog))
        serial_say("vm %s stopped before it had read all its input", vm->config->name);
    memory_release(backlog->bytes, backlog->capacity);
    *backlog = (struct ring){0};
}

static void type_to_guest(uint8_t byte)
{
    struct ring *backlog = &attached->console_backlog;

    if (give_input(&byte, 1))
        return;
    if (!backlog->bytes)
        ring_init(backlog, (void *)memory_take(BACKLOG_BYTES, PAGE_BYTES, 0), BACKLOG_BYTES);
    if (backlog->bytes && ring_put(backlog, &byte, 1))
        return;
    machine_drops[TALLY_DROP_INPUT_BYTES]++;
    if (!dropped++)
        serial_say("vm %s: input is being dropped: the guest does not read it",
                   attached->config->name);
}

DEFINE_OPERATION(input)
{
    if (!is_held_by(call->session))
        return call_fail(call, TALLY_ERROR_STATE, "this tool is not attached to a console");
    result->taken = give_input(request->bytes.data, request->bytes.size);
    return true;
}

/* The news is for whoever was typing, and not for a tool that has destroyed the VM. */
void console_detach(const char *name)
{
    struct wire_writer *redirection = serial_redirect(NULL);

    attached = NULL;
    serial_say("detached from %s", name);
    if (dropped)
        serial_say("vm %s: %lu bytes of input were dropped: the guest did not read them", name,
                   dropped);
    dropped = 0;
    serial_redirect(redirection);
}

/* If someone else has spoken since the last key, the command so far is shown again. */
static void show_prompt(void)
{
    if (serial_resume_line(command))
        return;
    serial_write(PROMPT, sizeof(PROMPT) - 1);
    serial_write(command, MIN(typed, MAX_COMMAND));
}

static void type(uint8_t byte)
{
    show_prompt();
    if (typed++ < MAX_COMMAND) {
        command[typed - 1] = (char)byte;
        serial_write(&byte, 1);
    }
}

static void erase(size_t count)
{
    for (; count && typed; count--) {
        show_prompt();
        if (typed-- <= MAX_COMMAND)
            serial_write("\b \b", 3);
    }
}

static void enter(void)
{
    size_t length = typed;

    show_prompt();
    serial_end_line();
    typed = 0;
    if (length > MAX_COMMAND) {
        serial_say("that is longer than any command (%u characters)", MAX_COMMAND);
        return;
    }
    command[length] = '\0';
    command_run(command);
}

/* Cursor and function keys send ESC, then [ or O, then up to a byte from @ to ~. */
static bool is_part_of_escape(uint8_t byte)
{
    bool inside = escape != PLAIN && byte >= ' ';

    if (escape == AFTER_ESCAPE && (byte == '[' || byte == 'O'))
        escape = IN_SEQUENCE;
    else if (escape != IN_SEQUENCE || byte < ' ' || byte >= '@')
        escape = byte == KEY_ESCAPE ? AFTER_ESCAPE : PLAIN;
    return inside;
}

static void edit(uint8_t byte)
{
    if (is_part_of_escape(byte))
        return;
    if (byte == '\r' || byte == '\n')
        enter();
    else if (byte == '\b' || byte == KEY_DELETE)
        erase(1);
    else if (byte == CONTROL('U') || byte == CONTROL('C'))
        erase(typed);
    else if (byte == '\t')
        type(' ');
    else if (byte >= ' ')
        type(byte < KEY_DELETE ? byte : '?');
}

void console_receive(uint8_t byte)
{
    /* The LF of a CR LF that ended a command is neither an empty command nor the guest's. */
    bool repeated_end = byte == '\n' && previous == '\r';

    previous = is_held_by(NULL) ? 0 : byte;
    if (repeated_end)
        return;
    if (!is_held_by(NULL))
        edit(byte);
    else if (byte == KEY_DETACH)
        console_detach(attached->config->name);
    else
        type_to_guest(byte);
}
