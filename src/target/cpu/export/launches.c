/* Launches as designated initialisers. What is zero is left out. fields.h says which of the as_
 * functions below prints each field. */
#include "base/text.h"
#include "target/cpu/build/emit.h"
#include "target/cpu/export/fields.h"
#include "target/cpu/export/parts.h"

#include <string.h>

enum { LINE_WIDTH = 100 };

typedef struct {
    fus_arena *arena;
    fus_writer *maps;
    fus_writer prototypes, table; /* Of functions. */
    fus_table by_code;
    uint32_t function_count;
    const fus_launch *launch;
} printer;

typedef FUS_LIST(const char *) texts;

/* Each as_ function gives an initialiser, or NULL for one that would be all zeros. */

/* On one line if that is short; else indented, as many items to a line as fit. */
static const char *braced(printer *p, const char *opening, texts items)
{
    fus_writer flat = {.arena = p->arena}, broken = {.arena = p->arena};
    size_t column = LINE_WIDTH;
    for (uint32_t i = 0; i < items.count; i++) {
        const char *item = items.items[i];
        bool is_tall = strchr(item, '\n');
        bool fits = !is_tall && column + strlen(item) < LINE_WIDTH * 3 / 4;
        column = is_tall ? LINE_WIDTH : (fits ? column : 0) + strlen(item) + strlen(", ");
        fus_write(&flat, "%s%s", i ? ", " : "", item);
        fus_write(&broken, "%s", fits ? " " : "\n  ");
        for (const char *end; (end = strchr(item, '\n')); item = end + 1)
            fus_write(&broken, "%.*s\n  ", (int)(end - item), item);
        fus_write(&broken, "%s,", item);
    }
    if (items.count == 0)
        return NULL;
    if (flat.length < LINE_WIDTH * 3 / 4 && !strchr(flat.text, '\n'))
        return fus_format(p->arena, "%s{%s}", opening, flat.text);
    return fus_format(p->arena, "%s{%s\n}", opening, broken.text);
}

static const char *as_number(printer *p, int64_t number)
{
    return number ? fus_size_source(p->arena, number) : NULL;
}

static const char *as_numbers(printer *p, const int64_t numbers[FUS_MAX_RANK])
{
    int count = FUS_MAX_RANK;
    while (count > 0 && numbers[count - 1] == 0)
        count--;
    texts items = {0};
    for (int i = 0; i < count; i++)
        FUS_PUSH(p->arena, items, numbers[i] ? as_number(p, numbers[i]) : "0");
    return braced(p, "", items);
}

static const char *as_small_numbers(printer *p, const int axes[FUS_MOST_SHARED_AXES])
{
    int64_t numbers[FUS_MAX_RANK] = {0};
    for (int i = 0; i < FUS_MOST_SHARED_AXES; i++)
        numbers[i] = axes[i];
    return as_numbers(p, numbers);
}

static const char *as_axes(printer *p, fus_axes axes)
{
    fus_writer text = {.arena = p->arena};
    FUS_EACH_BIT (axis, axes)
        fus_write(&text, "%sAXIS(%d)", text.length ? " | " : "", axis);
    return text.text;
}

static const char *as_enum(printer *p, const char *const *names, int count, int value)
{
    return value < count && names[value] ? names[value] : as_number(p, value);
}

#define AS_ENUM(p, value, ...)                                                            \
    as_enum(p, (const char *[]){__VA_ARGS__}, FUS_COUNT(((const char *[]){__VA_ARGS__})), \
            (int)(value))
#define NAMED(constant) [constant] = #constant,
#define AS_DTYPE(id, ...) NAMED(FUS_##id)
#define AS_OP(id, ...) NAMED(FUS_OP_##id)
#define AS_STEP_KIND(id, ...) NAMED(FUS_STEP_##id)

#define as_omitted(p, value) NULL
#define as_truth(p, value) ((value) ? "true" : NULL)
#define as_math(p, value) "&fus_math_exported"
#define as_dtype(p, value) AS_ENUM(p, value, FUS_DTYPES(AS_DTYPE))
#define as_op(p, value) AS_ENUM(p, value, FUS_SCALAR_OPS(AS_OP) FUS_TENSOR_OPS(AS_OP))
#define as_step_kind(p, value) AS_ENUM(p, value, FUS_STEP_KINDS(AS_STEP_KIND))
#define as_place(p, value) \
    AS_ENUM(p, value, NAMED(FUS_AT_BUFFER) NAMED(FUS_AT_SCRATCH) NAMED(FUS_AT_PANELS))
#define as_lanes(p, value) \
    AS_ENUM(p, value,      \
            NAMED(FUS_BROADCAST) NAMED(FUS_CONTIGUOUS) NAMED(FUS_STRIDED) NAMED(FUS_AHEAD))

/* Records, and lists of them */

#define AS_DECLARATION(type) static const char *as_##type(printer *p, fus_##type record);
FUS_PRINTED_RECORDS(AS_DECLARATION)

#define DEFINE_LIST(type)                                                                       \
    static const char *list_of_##type(printer *p, const fus_##type *records, uint32_t count)    \
    {                                                                                           \
        texts items = {0};                                                                      \
        for (uint32_t i = 0; i < count; i++) {                                                  \
            const char *item = as_##type(p, records[i]);                                        \
            FUS_PUSH(p->arena, items, item ? item : "{0}");                                     \
        }                                                                                       \
        const char *array = braced(p, "(fus_" #type "[])", items);                              \
        return array ? fus_format(p->arena, "{.count = %u, .items = %s}", count, array) : NULL; \
    }
DEFINE_LIST(slot)
DEFINE_LIST(step)
DEFINE_LIST(pass)

#define as_slots(p, list) list_of_slot(p, (list).items, (list).count)
#define as_steps(p, list) list_of_step(p, (list).items, (list).count)
#define as_passes(p, list) list_of_pass(p, (list).items, (list).count)

static const char *as_kernel_pointer(printer *p, const fus_kernel *kernel)
{
    const char *fields = as_kernel(p, *kernel);
    return fus_format(p->arena, "&(const fus_kernel)%s", fields ? fields : "{.followers = 0}");
}

/* Its number in the table, which gains it on first use. */
static uint32_t number_function(printer *p, const fus_function *function, const fus_step *step)
{
    fus_step_function *const code = function->code;
    const fus_hash key = function->map ? function->key : fus_hash_bytes(&code, sizeof code);
    uint32_t number = fus_table_get(&p->by_code, key);
    if (number != FUS_ABSENT)
        return number;
    number = p->function_count++;
    fus_table_set(p->arena, &p->by_code, key, number);
    if (!function->map) {
        fus_line(&p->table, "    [%u] = {.code = NULL}, /* The routine: %s. */", number,
                 fus_step_name(step->kind));
        return number;
    }
    fus_line(&p->prototypes, "fus_step_function map_%u;", number);
    fus_line(&p->table, "    [%u] = {.code = map_%u},", number, number);
    fus_line(p->maps, "\n#define FUS_STEP map_%u\n%s#undef FUS_STEP", number,
             fus_map_source(function->map, p->arena));
    return number;
}

static const char *as_functions(printer *p, const fus_function *const *functions)
{
    texts items = {0};
    for (uint32_t i = 0; i < p->launch->tiling.passes.count; i++) {
        const fus_pass *pass = &p->launch->tiling.passes.items[i];
        for (uint32_t s = 0; s < pass->steps.count; s++)
            FUS_PUSH(p->arena, items,
                     fus_format(p->arena, "&functions[%u]",
                                number_function(p, *functions++, &pass->steps.items[s])));
    }
    return braced(p, "(const fus_function *const[])", items);
}

static void add_field(printer *p, texts *fields, const char *name, const char *value)
{
    if (value)
        FUS_PUSH(p->arena, *fields, fus_format(p->arena, ".%s = %s", name, value));
}

#define AS_FIELD(name, how) add_field(p, &fields, #name, as_##how(p, record.name));
#define AS_DEFINITION(type)                                          \
    static const char *as_##type(printer *p, fus_##type record)      \
    {                                                                \
        texts fields = {0};                                          \
        FUS_FIELDS_OF_##type(AS_FIELD) return braced(p, "", fields); \
    }
FUS_PRINTED_RECORDS(AS_DEFINITION)

static void describe_kernel(fus_writer *out, uint32_t number, const fus_tiling *tiling)
{
    fus_write(out, "\n/* Kernel %u: %s", number, fus_template_name(tiling));
    for (uint32_t i = 0; i < tiling->kernel->origins.count; i++) {
        const fus_origin *origin = tiling->kernel->origins.items[i];
        fus_write(out, "\n *     %s",
                  fus_c_string(out->arena, fus_format(out->arena, "%s %s", origin->op,
                                                      origin->name ? origin->name : "")));
    }
    fus_line(out, " */");
}

static void print_family(printer *p, uint32_t family, const fus_launch_list *list, fus_writer *out)
{
    if (list->launches.count == 0)
        return;
    fus_line(out, "static fus_launch launches_%u[] = {", family);
    for (uint32_t k = 0; k < list->launches.count; k++) {
        p->launch = &list->launches.items[k];
        describe_kernel(out, k, &p->launch->tiling);
        fus_line(out, "[%u] = %s,", k, as_launch(p, *p->launch));
    }
    fus_line(out, "};\n");
}

void fus_print_launches(const fus_coverage *coverage, fus_writer *plan, fus_writer *maps)
{
    fus_arena *arena = plan->arena;
    printer p = {arena, maps, .prototypes.arena = arena, .table.arena = arena};
    fus_writer launches = {.arena = arena};
    for (uint32_t f = 0; f < coverage->families.count; f++) {
        const fus_cpu_executable *executable = coverage->families.items[f].plan->executable;
        print_family(&p, f, &executable->list, &launches);
    }
    if (launches.length == 0)
        return;
    fus_line(plan, "#define AXIS(number) (1U << (number))\n\n%s", fus_text(&p.prototypes));
    fus_line(plan,
             "/* Loading looks up the routines. */\nstatic fus_function functions[] = {\n%s};\n",
             fus_text(&p.table));
    fus_write(plan, "%s", launches.text);
}
