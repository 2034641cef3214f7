/* The checker, on kernels in which one flag, barrier or address has been removed or shifted.
 *
 * Whether that makes a real hazard is decided without the checker: by a race in the whole graph of
 * happens-before, or by a change in what the interpreter computes.
 */
#include "runtime/context.h"
#include "support/graph.h"
#include "target/ascend/interpret.h"
#include "target/ascend/verify.h"
#include "target/ascend/walk.h"

#include <string.h>

enum { MOST_EVENTS = 2048, WORDS = MOST_EVENTS / 64, INPUT_BYTES = 1 << 14, USES = 5 };

/* The oracle of races */

typedef struct {
    ascend_memory memory;
    int64_t start, end;
    bool is_write;
} use;

typedef struct {
    uint64_t bits[WORDS];
} event_set;

typedef struct {
    const ascend_chip *chip;
    int count;
    use uses[MOST_EVENTS][USES];
    event_set issued[ASCEND_PIPE_COUNT], over[ASCEND_PIPE_COUNT];
    event_set flags[ASCEND_PIPE_COUNT][ASCEND_PIPE_COUNT][ASCEND_EVENTS];
    int pending[ASCEND_PIPE_COUNT][ASCEND_PIPE_COUNT][ASCEND_EVENTS];
    bool has_hazard;
} history;

static void unite(event_set *set, const event_set *more)
{
    for (int w = 0; w < WORDS; w++)
        set->bits[w] |= more->bits[w];
}

static bool clash(const use *a, const use *b)
{
    for (int i = 0; i < USES * USES; i++) {
        const use *x = &a[i / USES], *y = &b[i % USES];
        if ((x->is_write || y->is_write) && x->memory == y->memory && x->start < y->end &&
            y->start < x->end)
            return true;
    }
    return false;
}

static void note_work(history *past, const ascend_walk *walk, const ascend_instruction *work)
{
    const ascend_pipe pipe = ascend_pipe_of(walk->program, work);
    const ascend_operand *operands[] = {&work->result, &work->scratch, &work->sources[0],
                                        &work->sources[1], &work->sources[2]};
    const int now = past->count++;
    assert_true(now < MOST_EVENTS);
    for (int u = 0; u < USES; u++) {
        const ascend_tile *tile = ascend_tile_of(walk->program, operands[u]);
        const int64_t start = ascend_address_of(walk, operands[u]);
        past->uses[now][u] = (use){tile->memory, start, start + tile->bytes, u < 2};
    }
    if (ascend_orders_itself(past->chip, pipe))
        unite(&past->over[pipe], &past->issued[pipe]);
    for (int e = 0; e < now && !past->has_hazard; e++)
        if (!(past->over[pipe].bits[e / 64] >> e % 64 & 1))
            past->has_hazard = clash(past->uses[e], past->uses[now]);
    past->issued[pipe].bits[now / 64] |= UINT64_C(1) << now % 64;
}

static fus_status note(void *job, const ascend_walk *walk, const ascend_instruction *next,
                       fus_error *error)
{
    (void)error;
    history *past = job;
    if (ascend_touches_tiles(next->op)) {
        note_work(past, walk, next);
    } else if (next->op == ASCEND_BARRIER) {
        unite(&past->over[next->from], &past->issued[next->from]);
    } else {
        const int64_t id = ascend_value_of(walk, next->value);
        event_set *flag = &past->flags[next->from][next->to][id];
        int *pending = &past->pending[next->from][next->to][id];
        *pending += next->op == ASCEND_SET_FLAG ? 1 : -1;
        past->has_hazard |= *pending < 0 || *pending > 1;
        if (next->op == ASCEND_SET_FLAG) {
            *flag = past->over[next->from];
            unite(flag, &past->issued[next->from]);
        } else {
            unite(&past->over[next->to], flag);
        }
    }
    return past->has_hazard ? FUS_INVALID : FUS_OK;
}

static bool has_race_or_hang(const ascend_program *program, const ascend_chip *chip,
                             fus_arena *arena)
{
    history *past = FUS_NEW(arena, history, 1);
    past->chip = chip;
    (void)ascend_run_walk((ascend_walk){program, .cores = 1, .visit = note, past}, arena, NULL);
    for (int from = 0; from < ASCEND_PIPE_COUNT; from++)
        for (int to = 0; to < ASCEND_PIPE_COUNT; to++)
            for (int id = 0; id < ASCEND_EVENTS; id++)
                past->has_hazard |= past->pending[from][to][id] != 0;
    return past->has_hazard;
}

/* Subjects */

typedef struct {
    ascend_settings settings;
    ascend_module module;
    ascend_program *program, sound;
    const void *inputs[3];
    void *expected;
    size_t output_bytes;
    int mutants, hazards;
} subject;

enum { SOFTMAX_IN_PASSES, TURNED_SELECT, PRODUCT, KEPT_PRODUCT, SUBJECT_COUNT };

static fus_ref build_subject(fus_graph *graph, int which, ascend_tiling *tiling)
{
    if (which >= PRODUCT) {
        *tiling = (ascend_tiling){16, 16,           .depth = 16, {0, which == KEPT_PRODUCT ? 6 : 0},
                                  2,  .l0_slots = 2};
        fus_ref sums = fus_contract(graph, dense_input(graph, 0, FUS_F32, SHAPE(1, 35, 41)),
                                    dense_input(graph, 1, FUS_F32, SHAPE(1, 41, 19)));
        return fus_binary(graph, FUS_OP_ADD, sums, dense_input(graph, 2, FUS_F32, SHAPE(19)));
    }
    *tiling = (ascend_tiling){2, 16, 0, 1, .is_resident = which == TURNED_SELECT};
    const fus_ref x = dense_input(graph, 0, FUS_F32, SHAPE(7, 41));
    if (which == TURNED_SELECT) {
        fus_ref y =
            fus_transpose(graph, dense_input(graph, 1, FUS_F32, SHAPE(41, 7)), (int[]){1, 0});
        return fus_ternary(graph, FUS_OP_SELECT, fus_binary(graph, FUS_OP_LT, x, y),
                           fus_binary(graph, FUS_OP_MUL, x, y), x);
    }
    const fus_ref grown = fus_unary(graph, FUS_OP_EXP, x);
    return fus_binary(graph, FUS_OP_DIV, x, fus_reduce(graph, FUS_OP_ADD, grown, fus_bit(1)));
}

static void *run(const subject *it, fus_arena *arena)
{
    void *output = fus_alloc(arena, it->output_bytes, 1);
    return ascend_run(&it->module, NULL, it->inputs, &output, arena, NULL) == FUS_OK ? output
                                                                                     : NULL;
}

static void prepare(subject *it, fus_graph *graph, int which, const ascend_chip *chip)
{
    restart_graph(graph);
    ascend_launch launch = {0};
    const fus_ref result = build_subject(graph, which, &launch.tiling);
    fus_output(graph, result);
    *it = (subject){ascend_default_settings(chip),
                    .output_bytes = (size_t)fus_node_bytes(fus_at(graph, result))};
    it->settings.blocks = 1;
    it->settings.fast = true; /* So that the cube adds the bias. */
    ascend_module module;
    fus_error error;
    expect_ok(ascend_compile(graph, &it->settings, &(ascend_module){.launches = {&launch, 1, 1}},
                             graph->arena, &module, &error),
              &error);
    assert_int_equal(module.launches.count, 1);
    it->module = module;
    it->program = &it->module.launches.items[0].program;
    it->sound = *it->program;

    float *numbers = FUS_NEW(graph->arena, float, INPUT_BYTES);
    for (int i = 0; i < INPUT_BYTES; i++)
        numbers[i] = (float)(i * 37 % 101 - 50) / 32;
    for (int i = 0; i < FUS_COUNT(it->inputs); i++)
        it->inputs[i] = numbers + 1000 * i;
    it->expected = run(it, graph->arena);
    assert_false(has_race_or_hang(it->program, chip, graph->arena));
}

/* Gives the subject a program of its own to spoil. */
static ascend_program *fresh(subject *it)
{
    ascend_program *program = it->program;
    *program = it->sound;
    program->code.items = fus_copy(program->arena, program->code.items, program->code.count,
                                   sizeof(ascend_instruction));
    program->tiles.items =
        fus_copy(program->arena, program->tiles.items, program->tiles.count, sizeof(ascend_tile));
    program->expressions.capacity = program->expressions.count;
    return program;
}

static void judge(subject *it, bool may_change_values, const char *mutation, uint32_t place)
{
    fus_arena scratch = {0};
    const ascend_chip *chip = it->settings.chip;
    bool is_real = has_race_or_hang(it->program, chip, &scratch);
    if (may_change_values && !is_real) {
        const void *found = run(it, &scratch);
        is_real = !found || memcmp(found, it->expected, it->output_bytes) != 0;
    }
    fus_error error;
    const bool is_caught = ascend_verify(it->program, chip, 1, &scratch, &error) != FUS_OK;
    fus_arena_release(&scratch);
    if (is_real && !is_caught)
        fail_msg("missed: %s %u", mutation, place);
    if (is_caught && !is_real && !may_change_values)
        fail_msg("false alarm: %s %u: %s", mutation, place, error.message);
    it->mutants++;
    it->hazards += is_real;
}

static void drop(ascend_program *program, uint32_t at)
{
    program->code.items[at].when = ascend_number(program, 0);
}

static bool is_same_flag(const ascend_instruction *a, const ascend_instruction *b)
{
    return (b->op == ASCEND_SET_FLAG || b->op == ASCEND_WAIT_FLAG) && a->from == b->from &&
           a->to == b->to;
}

static bool stays_in_scope(const ascend_instruction *other)
{
    return other->op != ASCEND_LOOP && other->op != ASCEND_END;
}

static void spoil_order_at(subject *it, uint32_t at)
{
    const ascend_instruction original = it->sound.code.items[at];
    drop(fresh(it), at);
    judge(it, false, "removal of", at);
    for (uint32_t to = at - 1; to <= at + 1 && to < it->sound.code.count; to += 2) {
        ascend_instruction *code = fresh(it)->code.items;
        if (!stays_in_scope(&code[to]) || code[to].op == ASCEND_ASSIGN)
            continue;
        code[at] = code[to];
        code[to] = original;
        judge(it, false, "move of", at);
    }
    if (original.op == ASCEND_BARRIER)
        return;

    ascend_program *program = fresh(it);
    program->code.items[at].value = ascend_combine_with(program, original.value, ASCEND_PLUS, 1);
    judge(it, false, "next event for", at);

    /* With both its sets and its waits gone, the flags still balance. */
    fresh(it);
    for (uint32_t i = 0; i < program->code.count; i++)
        if (is_same_flag(&original, &program->code.items[i]))
            drop(program, i);
    judge(it, false, "removal of all flags like", at);
    if (original.op == ASCEND_SET_FLAG && it->sound.code.items[at + 1].op == ASCEND_WAIT_FLAG) {
        drop(fresh(it), at);
        drop(program, at + 1);
        judge(it, false, "removal of the pair at", at);
    }
}

static void spoil_address_of(subject *it, uint32_t tile)
{
    const ascend_tile *tiles = it->sound.tiles.items;
    for (int64_t shift = -ASCEND_BLOCK_BYTES; shift <= ASCEND_BLOCK_BYTES; shift += 64) {
        fresh(it)->tiles.items[tile].offset += shift;
        judge(it, true, "shift of tile", tile);
    }
    for (uint32_t other = 1; other < it->sound.tiles.count; other++) {
        if (tiles[other].memory != tiles[tile].memory || tiles[other].offset == tiles[tile].offset)
            continue;
        fresh(it)->tiles.items[tile].offset = tiles[other].offset;
        judge(it, true, "another's address for tile", tile);
    }
    fresh(it)->tiles.items[tile].slot_bytes = 0;
    judge(it, true, "one address for all slots of tile", tile);
}

static void every_real_hazard_is_caught(void **state)
{
    int mutants = 0, hazards = 0;
    for (int n = 0; n < 2 * SUBJECT_COUNT; n++) {
        subject it;
        prepare(&it, *state, n / 2, n % 2 ? &ascend_950 : &ascend_910b);
        for (uint32_t at = 0; at < it.sound.code.count; at++) {
            const ascend_op op = it.sound.code.items[at].op;
            if (op == ASCEND_SET_FLAG || op == ASCEND_WAIT_FLAG || op == ASCEND_BARRIER)
                spoil_order_at(&it, at);
        }
        for (uint32_t tile = 1; tile < it.sound.tiles.count; tile++)
            spoil_address_of(&it, tile);
        assert_true(it.hazards > it.mutants / 2);
        mutants += it.mutants;
        hazards += it.hazards;
    }
    print_message("Of %d mutants, %d have a hazard.\n", mutants, hazards);
}

/* The other faults, by name */

static ascend_instruction *first(ascend_program *program, ascend_op op)
{
    ascend_instruction *found = program->code.items;
    while (found->op != op)
        found++;
    return found;
}

static void expect_fault(const subject *it, const char *text)
{
    fus_error error;
    expect_failure(ascend_verify(it->program, it->settings.chip, 1, it->sound.arena, &error),
                   &error, FUS_INTERNAL, text);
}

static void each_fault_is_named(void **state)
{
    subject it;
    prepare(&it, *state, SOFTMAX_IN_PASSES, &ascend_910b);
    ascend_program *program = it.program;
    fresh(&it)->tiles.items[1].offset += 16;
    expect_fault(&it, "tile 1: it or its rows are not aligned to 32 bytes");
    fresh(&it)->tiles.items[1].offset = 184 * 1024;
    expect_fault(&it, "but the UB holds 188416");
    ascend_instruction *work = first(fresh(&it), ASCEND_EXP);
    work->result.rows = ascend_number(program, 3);
    expect_fault(&it, "(TEXP): 3 rows of 64 bytes do not suit tile");
    work = first(fresh(&it), ASCEND_DIV);
    work->result.dtype = work->sources[0].dtype = FUS_I32;
    expect_fault(&it, "(TDIV): the 910b has none from int32 to int32");
    work = first(fresh(&it), ASCEND_ROW_SUM);
    program->tiles.items[work->scratch.tile].offset =
        ascend_tile_of(program, work->sources)->offset;
    expect_fault(&it, "overlap");
    work = first(fresh(&it), ASCEND_STORE);
    work->global.offset = ascend_combine_with(program, work->global.offset, ASCEND_PLUS, 1);
    expect_fault(&it, "(TSTORE): it leaves the 287 elements");
    work = first(fresh(&it), ASCEND_SPLAT);
    work->when = ascend_number(program, 0);
    expect_fault(&it, "which was never written");

    work = first(fresh(&it), ASCEND_SET_FLAG);
    work->when = ascend_number(program, 0);
    expect_fault(&it, "flag 0 from V to MTE2 is awaited before it is set: a deadlock");
    work = first(fresh(&it), ASCEND_SET_FLAG);
    work->value = ascend_number(program, 8);
    expect_fault(&it, "flag 8 from V to MTE2 does not exist");
    work = first(fresh(&it), ASCEND_SET_FLAG);
    work->value = ascend_number(program, 1);
    expect_fault(&it, "is set twice without a wait");
    fresh(&it)->code.count--;
    expect_fault(&it, "flag 1 from MTE3 to V is left set at the end");
    fresh(&it);
    for (uint32_t i = 0; i < program->code.count; i++)
        if (program->code.items[i].op == ASCEND_BARRIER)
            drop(program, i);
    expect_fault(&it, "nothing orders it after pipe V has written tile");

    assert_false(ascend_is_legal(&ascend_910b, ASCEND_COMPARE, ASCEND_LESS, FUS_I32, FUS_BOOL));
    assert_true(ascend_is_legal(&ascend_950, ASCEND_COMPARE, ASCEND_LESS, FUS_I32, FUS_BOOL));
    assert_false(ascend_is_legal(&ascend_910b, ASCEND_CONVERT, ASCEND_PLAIN, FUS_I8, FUS_F32));
}

/* Channels come first and a tail follows. The vector cores also feed the cube, unless `side` is 1.
 */
static fus_context *plan_convolution(int64_t side, fus_model **model, fus_plan **plan)
{
    static float zeros[6 * 8 * 9 * 10];
    const fus_tensor image = {zeros, FUS_F32, 4, .shape = {6, 8, 9, 10}};
    fus_error error;
    fus_builder *builder;
    expect_ok(fus_builder_new(17, &builder, &error), &error);
    fus_builder_input(builder, &(fus_port){"x", FUS_F32, .rank = 4, .shape = {6, 8, 9, 10}});
    fus_builder_constant(builder, "w",
                         &(fus_tensor){zeros, FUS_F32, 4, .shape = {5, 8, side, side}});
    fus_builder_node(builder, "Conv", NAMES("x", "w"), NAMES("t"));
    fus_builder_string(builder, "auto_pad", "SAME_UPPER");
    fus_builder_node(builder, "Abs", NAMES("t"), NAMES("y"));
    fus_builder_output(builder, "y");
    fus_options options = {0};
    expect_ok(fus_options_set(&options, "target", "ascend", &error), &error);
    expect_ok(fus_options_set(&options, "blocks", "1", &error), &error);
    expect_ok(fus_builder_finish(builder, &options, model, &error), &error);
    fus_context *context;
    expect_ok(fus_context_new(*model, &context, &error), &error);
    expect_ok(fus_context_plan(context, &image, plan, &error), &error);
    return context;
}

/* Drops each flag between cores: alone, and then with all its like, so that only order is lost.
 * Returns how many of the latter mutants are refused. */
static int count_needed_flags(subject *it)
{
    int count = 0;
    for (uint32_t at = 0; at < it->sound.code.count; at++) {
        const ascend_instruction flag = it->sound.code.items[at];
        if (!flag.is_between_cores)
            continue;
        fus_error error;
        drop(fresh(it), at);
        assert_int_equal(ascend_verify(it->program, it->settings.chip, 1, it->sound.arena, &error),
                         FUS_INTERNAL);
        fresh(it);
        for (uint32_t i = 0; i < it->sound.code.count; i++)
            if (is_same_flag(&flag, &it->sound.code.items[i]))
                drop(it->program, i);
        if (ascend_verify(it->program, it->settings.chip, 1, it->sound.arena, &error) == FUS_OK)
            continue;
        assert_true(strstr(error.message, "another core's pipe") ||
                    strstr(error.message, "never written") || strstr(error.message, "set twice"));
        count++;
    }
    return count;
}

static void expect_faults_of_a_head(subject *it)
{
    ascend_instruction *wait = fresh(it)->code.items;
    while (!wait->is_between_cores || wait->op != ASCEND_WAIT_FLAG)
        wait++;
    wait->value = ascend_number(it->program, 2); /* The cube awaits its own result. */
    expect_fault(it, "a deadlock");
    ascend_instruction *windows = first(fresh(it), ASCEND_WINDOWS);
    ascend_patches patches = *windows->patches;
    patches.down.after = ascend_number(it->program, 0);
    windows->patches = &patches;
    expect_fault(it, "(windows): it leaves its image");
}

static void faults_between_cores_are_caught(void **state)
{
    for (int64_t side = 1; side <= 3; side += 2) {
        fus_model *model;
        fus_plan *plan;
        fus_context *context = plan_convolution(side, &model, &plan);
        const ascend_launch *launch = ((const ascend_module *)plan->executable)->launches.items;
        assert_true(launch->has_tail && launch->has_head == (side > 1));
        ascend_program mutant = launch->program;
        mutant.arena = ((fus_graph *)*state)->arena;
        subject it = {ascend_default_settings(&ascend_910b), .program = &mutant, .sound = mutant};
        /* With two relays, each one's word that a slot is full implies that the other's is free. */
        assert_int_equal(count_needed_flags(&it), launch->has_head ? 4 : 8);
        if (launch->has_head)
            expect_faults_of_a_head(&it);
        fus_context_free(context);
        fus_model_free(model);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {test_with_graph(every_real_hazard_is_caught),
                                       test_with_graph(each_fault_is_named),
                                       test_with_graph(faults_between_cores_are_caught)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
