/* The functions of FMI 2 for Co-Simulation, around one exported rig.

   A fault is fmi2Error, and an orderly stop is fmi2Discard with the status fmi2Terminated. A call that is refused is
   fmi2Error too, and changes nothing. Each of these tells the master's logger why, whether or not logging is on. */

#include <stdarg.h>
#include <stddef.h>
#include <stdlib.h>

#include "instance.h"

#define EXPORT __attribute__((visibility("default")))
#define MESSAGE_BYTES 2048

/* The standard's types and numbers. A boolean is an int, and a value reference is an index into `variables`. */
typedef enum { OK = 0, DISCARD = 2, ERROR = 3 } Status;
enum { CO_SIMULATION = 1 };
enum { LAST_SUCCESSFUL_TIME = 2, TERMINATED = 3 };
typedef struct {
    void (*logger)(void *environment, const char *name, Status status, const char *category, const char *format, ...);
    void *allocate, *free, *step_finished, *environment;
} Callbacks;

typedef struct {
    Callbacks callbacks;
    char *name;
    Run run;
} Instance;

/* Messages */

/* The logger takes a printf format, in which "#" also refers to variables, so both signs are doubled. */
static Status tell(const Callbacks *callbacks, const char *name, Status status, const char *text) {
    char escaped[2 * MESSAGE_BYTES], *end = escaped;
    for (; *text; text++) {
        if (*text == '%' || *text == '#') *end++ = *text;
        *end++ = *text;
    }
    *end = 0;
    const char *category = status == DISCARD ? "logStatusDiscard" : "logStatusError";
    if (callbacks->logger) callbacks->logger(callbacks->environment, name, status, category, escaped);
    return status;
}

__attribute__((format(printf, 2, 3))) static Status refuse(Instance *instance, const char *format, ...) {
    char text[MESSAGE_BYTES];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    return instance ? tell(&instance->callbacks, instance->name, ERROR, text) : ERROR;
}

static Status out_of_order(Instance *instance, const char *function) {
    const Mode mode = instance ? instance->run.mode : 0;
    const char *when = mode == INSTANTIATED   ? "before fmi2EnterInitializationMode"
                       : mode == INITIALIZING ? "before fmi2ExitInitializationMode"
                       : mode == STEPPING     ? "once the run has begun"
                                              : "after the run has ended; reset the instance, or set a saved state";
    return refuse(instance, "%s cannot be called %s", function, when);
}

#define ANY_MODE (INSTANTIATED | INITIALIZING | STEPPING | ENDED)
#define ONLY_IN(modes) \
    if (!instance || !(instance->run.mode & (modes))) return out_of_order(instance, __func__)

/* End the run for the stop or fault that is latched. */
static Status end_run(Instance *instance) {
    char text[MESSAGE_BYTES];
    write_message(&instance->run, text, sizeof text);
    instance->run.mode = ENDED;
    return tell(&instance->callbacks, instance->name, instance->run.status == STOPPED ? DISCARD : ERROR, text);
}

/* An instance's life */

EXPORT const char *fmi2GetTypesPlatform(void) { return "default"; }
EXPORT const char *fmi2GetVersion(void) { return "2.0"; }

EXPORT Instance *fmi2Instantiate(const char *name, int type, const char *guid, const char *resources,
                                 const Callbacks *callbacks, int visible, int logging) {
    const Callbacks given = callbacks ? *callbacks : (Callbacks){0};
    const char *problem = "there is no memory for another instance";
    name = name ? name : "";
    if (type != CO_SIMULATION) {
        problem = "this FMU is only for Co-Simulation";
    } else if (!guid || strcmp(guid, GUID)) {
        problem = "the GUID is not " GUID ", so the description is that of another FMU";
    } else if (!processor_fits()) {
        problem = NEEDS_X86_64_V3 ? "this FMU needs a processor with AVX2 and FMA; export the rig again on this PC"
                                  : "this FMU needs a processor with FMA; export the rig again on this PC";
    } else {
        Instance *instance = malloc(sizeof *instance + strlen(name) + 1);
        if (instance) {
            instance->callbacks = given;
            instance->name = strcpy((char *)(instance + 1), name);
            start_afresh(&instance->run);
            return instance;
        }
    }
    tell(&given, name, ERROR, problem);
    return NULL;
}

EXPORT void fmi2FreeInstance(Instance *instance) { free(instance); }

EXPORT Status fmi2SetDebugLogging(Instance *instance, int on, size_t count, const char *const categories[]) {
    ONLY_IN(ANY_MODE);
    return OK;
}

/* The integrator and its tolerance are the rig's own. */
EXPORT Status fmi2SetupExperiment(Instance *instance, int has_tolerance, double tolerance, double start_time,
                                  int has_stop_time, double stop_time) {
    ONLY_IN(INSTANTIATED);
    if (!isfinite(start_time)) return refuse(instance, "the start time is %g; give a finite one", start_time);
    instance->run.start_time = start_time;
    return OK;
}

EXPORT Status fmi2EnterInitializationMode(Instance *instance) {
    ONLY_IN(INSTANTIATED);
    instance->run.mode = INITIALIZING;
    return OK;
}

/* Only a step can report a stop, so one that comes now stays latched until the first. */
EXPORT Status fmi2ExitInitializationMode(Instance *instance) {
    ONLY_IN(INITIALIZING);
    instance->run.mode = STEPPING;
    advance(&instance->run, 0);
    return instance->run.status > STOPPED ? end_run(instance) : OK;
}

EXPORT Status fmi2DoStep(Instance *instance, double time, double step, int keeps_no_earlier_state) {
    ONLY_IN(STEPPING);
    Run *run = &instance->run;
    const int64_t now = run->words[NOW_SLOT].integer;
    const int64_t from = rig_time_ns(run, time), until = rig_time_ns(run, time + step);
    if (from < 0 || llabs(from - now) > SLACK_NS + 1)
        return refuse(instance, "a step starts at %.12g s, but the last ended at %.12g s", time, master_time(run));
    if (!(step >= 0) || until < 0) return refuse(instance, "the step is %g s; give one from 0 to 1e9 s", step);
    advance(run, until);
    return run->status == RUNNING ? OK : end_run(instance);
}

EXPORT Status fmi2Terminate(Instance *instance) {
    ONLY_IN(STEPPING | ENDED);
    instance->run.mode = ENDED;
    return OK;
}

EXPORT Status fmi2Reset(Instance *instance) {
    ONLY_IN(ANY_MODE);
    start_afresh(&instance->run);
    return OK;
}

/* fmi2Discard is the standard's answer for a status that is not known. */

EXPORT Status fmi2GetRealStatus(Instance *instance, int kind, double *value) {
    ONLY_IN(ANY_MODE);
    if (kind != LAST_SUCCESSFUL_TIME) return DISCARD;
    *value = master_time(&instance->run);
    return OK;
}

EXPORT Status fmi2GetBooleanStatus(Instance *instance, int kind, int *value) {
    ONLY_IN(ANY_MODE);
    if (kind != TERMINATED) return DISCARD;
    *value = instance->run.status == STOPPED;
    return OK;
}

EXPORT Status fmi2GetStatus(Instance *instance, int kind, Status *value) { return DISCARD; }
EXPORT Status fmi2GetIntegerStatus(Instance *instance, int kind, int *value) { return DISCARD; }
EXPORT Status fmi2GetStringStatus(Instance *instance, int kind, const char **value) { return DISCARD; }

/* Variables. `values` holds doubles for REAL, and otherwise ints. */

static Status check_references(Instance *instance, Type type, const unsigned references[], size_t count) {
    static const char *const type_names[] = {"Real", "Integer", "Boolean"};
    for (size_t i = 0; i < count; i++)
        if (references[i] >= VARIABLES_COUNT || variables[references[i]].type != type)
            return refuse(instance, "no %s variable has the value reference %u", type_names[type], references[i]);
    return instance ? OK : ERROR;
}

static Status get(Instance *instance, Type type, const unsigned references[], size_t count, void *values) {
    if (check_references(instance, type, references, count)) return ERROR;
    Run *run = &instance->run;
    int reads_output = 0;
    for (size_t i = 0; i < count; i++) reads_output |= variables[references[i]].access == READ_ONLY;

    /* The master may yet set what the start depends on, so early outputs come from a start that is then undone. */
    void *before = NULL;
    if (reads_output && run->mode & (INSTANTIATED | INITIALIZING)) {
        if (!(before = malloc(STATE_BYTES))) return refuse(instance, "there is no memory to compute the outputs in");
        memcpy(before, run, STATE_BYTES);
        advance(run, 0);
    }
    for (size_t i = 0; i < count; i++) {
        const double number = run->words[variables[references[i]].slot].number;
        if (type == REAL) ((double *)values)[i] = number;
        else ((int *)values)[i] = (int)number;
    }
    if (before) memcpy(run, before, STATE_BYTES);
    free(before);
    return OK;
}

static double number_at(Type type, const void *values, size_t i) {
    if (type == REAL) return ((const double *)values)[i];
    return type == INTEGER ? ((const int *)values)[i] : ((const int *)values)[i] != 0;
}

/* All are set, or none. */
static Status set(Instance *instance, Type type, const unsigned references[], size_t count, const void *values) {
    if (check_references(instance, type, references, count)) return ERROR;
    Run *run = &instance->run;
    for (size_t i = 0; i < count; i++) {
        const Variable *variable = &variables[references[i]];
        const double number = number_at(type, values, i);
        if (variable->access == READ_ONLY) return refuse(instance, "%s is an output, so it cannot be set", variable->name);
        if (variable->access == BEFORE_RUN && run->mode & (STEPPING | ENDED))
            return refuse(instance, "%s can be set only before fmi2ExitInitializationMode", variable->name);
        if (!(number >= variable->lowest && number <= variable->highest))
            return refuse(instance, "%s cannot be %.12g; give a number from %.12g to %.12g", variable->name,
                          plain(number), variable->lowest, variable->highest);
    }
    for (size_t i = 0; i < count; i++) run->words[variables[references[i]].slot].number = number_at(type, values, i);
    run->words[FRESH_SLOT].integer = 0;
    return OK;
}

#define GET_AND_SET(Name, type, Value) \
    EXPORT Status fmi2Get##Name(Instance *instance, const unsigned references[], size_t count, Value values[]) { \
        return get(instance, type, references, count, values); \
    } \
    EXPORT Status fmi2Set##Name(Instance *instance, const unsigned references[], size_t count, const Value values[]) { \
        return set(instance, type, references, count, values); \
    }

GET_AND_SET(Real, REAL, double)
GET_AND_SET(Integer, INTEGER, int)
GET_AND_SET(Boolean, BOOLEAN, int)

EXPORT Status fmi2GetString(Instance *instance, const unsigned references[], size_t count, const char *values[]) {
    return count ? refuse(instance, "this FMU has no String variables") : OK;
}

EXPORT Status fmi2SetString(Instance *instance, const unsigned references[], size_t count, const char *values[]) {
    return fmi2GetString(instance, references, count, values);
}

/* Saved states */

static Status allocate_state(Instance *instance, SavedState **saved) {
    if (!(*saved = calloc(1, sizeof **saved))) return refuse(instance, "there is no memory for another saved state");
    strcpy((*saved)->format, STATE_FORMAT);
    strcpy((*saved)->guid, GUID);
    return OK;
}

/* A state that is passed in is written over, with no allocation. */
EXPORT Status fmi2GetFMUstate(Instance *instance, SavedState **saved) {
    ONLY_IN(ANY_MODE);
    if (!*saved && allocate_state(instance, saved)) return ERROR;
    memcpy((*saved)->state, &instance->run, STATE_BYTES);
    return OK;
}

EXPORT Status fmi2SetFMUstate(Instance *instance, const SavedState *saved) {
    ONLY_IN(ANY_MODE);
    if (!saved || strcmp(saved->guid, GUID)) return refuse(instance, "that is no saved state of this FMU");
    memcpy(&instance->run, saved->state, STATE_BYTES);
    return OK;
}

EXPORT Status fmi2FreeFMUstate(Instance *instance, SavedState **saved) {
    if (saved) {
        free(*saved);
        *saved = NULL;
    }
    return OK;
}

EXPORT Status fmi2SerializedFMUstateSize(Instance *instance, const SavedState *saved, size_t *size) {
    *size = sizeof *saved;
    return OK;
}

EXPORT Status fmi2SerializeFMUstate(Instance *instance, SavedState *saved, char bytes[], size_t size) {
    if (!saved || size < sizeof *saved) return refuse(instance, "give a saved state, and %zu bytes", sizeof *saved);
    saved->checksum = checksum_of(saved);
    memcpy(bytes, saved, sizeof *saved);
    return OK;
}

EXPORT Status fmi2DeSerializeFMUstate(Instance *instance, const char bytes[], size_t size, SavedState **saved) {
    SavedState *read;
    if (allocate_state(instance, &read)) return ERROR;
    const size_t identity = offsetof(SavedState, checksum);
    const int is_ours = size >= identity && !memcmp(bytes, read, identity), is_whole = size >= sizeof *read;
    if (is_whole) memcpy(read, bytes, sizeof *read);
    if (!is_ours || !is_whole || checksum_of(read) != read->checksum) {
        free(read);
        return refuse(instance, "the serialised state %s", is_ours ? "is damaged" : "was not saved by this FMU");
    }
    *saved = read;
    return OK;
}

/* What the description does not declare. A master still looks for every function, and these read no more arguments. */

#define NOT_PROVIDED(name) \
    EXPORT Status name(Instance *instance) { return refuse(instance, "this FMU does not provide " #name); }

NOT_PROVIDED(fmi2GetDirectionalDerivative)
NOT_PROVIDED(fmi2SetRealInputDerivatives)
NOT_PROVIDED(fmi2GetRealOutputDerivatives)
NOT_PROVIDED(fmi2CancelStep)
