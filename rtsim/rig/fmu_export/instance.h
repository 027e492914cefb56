/* One run of an exported rig: its memory, its step, its messages and its saved states. memory.py has the layout.
   Nothing here is global and writable, so any number of instances can run, each on one thread at a time. */

#include <cpuid.h>
#include <math.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>

/* The rows of the tables in rig.h, which rig_header.py writes. */

typedef enum { REAL, INTEGER, BOOLEAN } Type;
typedef enum { READ_ONLY, BEFORE_RUN, ANY_TIME } Access;
typedef struct { int64_t at; uint64_t value; } Word;
typedef struct { int64_t at; void (*address)(void); } Function;
typedef struct { const char *name; int64_t slot; Type type; Access access; double lowest, highest; } Variable;
typedef struct { const char *name; int64_t slot, size; } State;

#define SAY(...) snprintf(text, size, __VA_ARGS__)

/* printf shows the sign of a NaN, and Python does not. */
static double plain(double value) { return isnan(value) ? NAN : value; }

#include "rig.h"

int64_t advance_rig(void *mem, void *plan, int64_t until_ns);

typedef union { double number; int64_t integer; void *pointer; void (*function)(void); } Slot;

/* The modes of FMI's state machine, as bits. ENDED follows a stop, a fault, or the master's own end. */
typedef enum { INSTANTIATED = 1, INITIALIZING = 2, STEPPING = 4, ENDED = 8 } Mode;

/* All before the plan, which is at STATE_WORDS, is the state. */
typedef struct {
    int64_t mode;
    int64_t status;    /* of the last advance */
    double start_time; /* the master's time at the rig's time 0 */
    Slot words[ALL_WORDS];
} Run;

#define STATE_BYTES (offsetof(Run, words) + sizeof(Slot) * STATE_WORDS)

static void start_afresh(Run *run) {
    memset(run, 0, sizeof *run);
    run->mode = INSTANTIATED;
    Slot *plan = run->words + STATE_WORDS;
    for (int i = 0; i < FIRST_WORDS_COUNT; i++) run->words[first_words[i].at].integer = (int64_t)first_words[i].value;
    for (int i = 0; i < POINTERS_COUNT; i++) plan[pointers[i].at].pointer = run->words + pointers[i].value;
    for (int i = 0; i < FUNCTIONS_COUNT; i++) plan[functions[i].at].function = functions[i].address;
}

/* Run until the rig's time `until_ns`, or a stop or a fault, and compute the outputs. */
static void advance(Run *run, int64_t until_ns) {
    run->status = advance_rig(run->words, run->words + STATE_WORDS, until_ns);
}

static double master_time(const Run *run) { return run->start_time + run->words[NOW_SLOT].integer / 1e9; }

/* How far a master's time may be from a tick, or from the end of the last step, and still mean that. It adds up
   its steps in floating point, and without this, the error would split ticks in two. */
#define SLACK_NS (STEP_NS / 1000)

/* The rig's time for one of the master's, or -1 if that is outside what a Simulator takes. */
static int64_t rig_time_ns(const Run *run, double time) {
    double exact = (time - run->start_time) * 1e9;
    if (!(exact >= -0.5 - SLACK_NS && exact <= 1e18)) return -1;
    int64_t ns = llrint(exact), tick = (ns + STEP_NS / 2) / STEP_NS * STEP_NS;
    return ns >= tick - SLACK_NS && ns <= tick + SLACK_NS ? tick : ns;
}

static const char *first_state_not_finite(const Run *run) {
    for (int i = 0; i < CONTINUOUS_COUNT; i++)
        for (int64_t slot = continuous[i].slot; slot < continuous[i].slot + continuous[i].size; slot++)
            if (!isfinite(run->words[slot].number)) return continuous[i].name;
    return "the state";
}

/* The reason for the stop or fault that is latched, as `Program.message` gives it. */
static void write_message(const Run *run, char *text, size_t size) {
    int site = (int)run->words[SITE_SLOT].number;
    size_t used = 0;
    if (site == NOT_FINITE) {
        SAY("%s ", first_state_not_finite(run));
        used = strlen(text);
    }
    write_reason(site, &run->words[VALUES_SLOT].number, text + used, size - used);
}

/* A saved state, which is also its serialised form. The state holds indexes, so a damaged one must not be run. */
typedef struct {
    char format[16];
    char guid[40];
    uint64_t checksum; /* of `state`; only the serialised form has it */
    unsigned char state[STATE_BYTES];
} SavedState;

#define STATE_FORMAT "rtsim state 1"

/* FNV-1a. */
static uint64_t checksum_of(const SavedState *saved) {
    uint64_t hash = 0xcbf29ce484222325;
    for (size_t i = 0; i < STATE_BYTES; i++) hash = (hash ^ saved->state[i]) * 0x100000001b3;
    return hash;
}

/* Whether the processor has what the rig's code was compiled for. This file's own code runs on any. */
static int processor_fits(void) {
    if (!NEEDS_FMA) return 1;
    const unsigned basic = bit_FMA | bit_OSXSAVE | bit_AVX, extended = bit_BMI | bit_AVX2 | bit_BMI2;
    unsigned a, b, c, d;
    if (!__get_cpuid(1, &a, &b, &c, &d) || (c & basic) != basic) return 0;
    if (!NEEDS_X86_64_V3) return 1;
    return (c & bit_MOVBE) && __get_cpuid_count(7, 0, &a, &b, &c, &d) && (b & extended) == extended;
}
