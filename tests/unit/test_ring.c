/* Links: core/lib/ring.c -pthread */
#include <pthread.h>
#include <sched.h>
#include <setjmp.h>
#include <stdarg.h>

#include "core/lib/ring.h"

#include <cmocka.h>

#define STREAM_WORDS 20000

static void a_put_is_whole_or_counted_as_dropped(void **state)
{
    char storage[8], got[9] = {0};
    struct ring ring;

    (void)state;
    ring_init(&ring, storage, sizeof(storage));
    assert_true(ring_put(&ring, "abcde", 5));
    assert_false(ring_put(&ring, "WXYZ", 4));
    assert_true(ring_put(&ring, "fgh", 3));
    assert_int_equal(ring_room(&ring), 0);
    assert_int_equal(ring.dropped, 4);
    assert_int_equal(ring_get(&ring, got, sizeof(got)), 8);
    assert_string_equal(got, "abcdefgh");
    assert_int_equal(ring_get(&ring, got, sizeof(got)), 0);
}

static void positions_wrap(void **state)
{
    char storage[8], got[8] = {0};
    struct ring ring;

    (void)state;
    ring_init(&ring, storage, sizeof(storage));
    ring.read = ring.written = UINT32_MAX - 2;
    assert_true(ring_put(&ring, "abcdefg", 7));
    assert_int_equal(ring_used(&ring), 7);
    assert_int_equal(ring_peek(&ring, 5), 'f');
    ring_skip(&ring, 2);
    assert_int_equal(ring_get(&ring, got, 4), 4);
    assert_string_equal(got, "cdef");
    assert_int_equal(ring_room(&ring), 7);
}

static void *produce(void *ring)
{
    for (uint32_t word = 0; word < STREAM_WORDS; word++)
        while (!ring_put(ring, &word, sizeof(word)))
            sched_yield();
    return NULL;
}

static void another_thread_gets_every_record_whole(void **state)
{
    static char storage[4096];
    static struct ring ring;
    pthread_t producer;

    (void)state;
    ring_init(&ring, storage, sizeof(storage));
    assert_int_equal(pthread_create(&producer, NULL, produce, &ring), 0);
    for (uint32_t expected = 0, word; expected < STREAM_WORDS; expected++) {
        while (!ring_used(&ring))
            sched_yield();
        assert_int_equal(ring_get(&ring, &word, sizeof(word)), sizeof(word));
        assert_int_equal(word, expected);
    }
    pthread_join(producer, NULL);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_put_is_whole_or_counted_as_dropped),
        cmocka_unit_test(positions_wrap),
        cmocka_unit_test(another_thread_gets_every_record_whole),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
