/* demo WEIGHTS [RUNS [FOLDER]] [DIMENSION=N]...
 *
 * Runs the model, and prints the median time. With a folder, it reads the raw elements of the
 * inputs from input0.bin, input1.bin, ... there, and writes output0.bin, ...; else the inputs are
 * zeros. An open dimension that is not given has its least size above 0. */
#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif

#include "names.h"

#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>

static void require(bool condition, const char *place, const char *cause)
{
    if (condition)
        return;
    (void)fprintf(stderr, "demo: %s: %s\n", place, cause ? cause : strerror(errno));
    exit(EXIT_FAILURE);
}

/* Zeroed. Huge pages make a large model a few percent faster. */
static void *allocate(size_t bytes)
{
    void *pages = mmap(NULL, bytes + 1, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    require(pages != MAP_FAILED, "memory", NULL);
    (void)madvise(pages, bytes, MADV_HUGEPAGE);
    return pages;
}

static void transfer(const char *folder, bool is_input, int index, void *data, size_t bytes)
{
    char path[PATH_MAX];
    (void)snprintf(path, sizeof path, "%s/%s%d.bin", folder, is_input ? "input" : "output", index);
    FILE *file = fopen(path, is_input ? "rb" : "wb");
    require(file, path, NULL);
    if (is_input)
        require(fread(data, 1, bytes, file) == bytes && fgetc(file) == EOF, path,
                "it has the wrong size");
    else
        require(fwrite(data, 1, bytes, file) == bytes, path, NULL);
    require(fclose(file) == 0, path, NULL);
}

static double milliseconds(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec * 1e3 + (double)now.tv_nsec / 1e6;
}

static int compare(const void *a, const void *b)
{
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

#if DIMENSION_COUNT > 0
static model_layout layout;

#undef model_inputs
#undef model_outputs
#undef WORKSPACE_BYTES
#define model_inputs layout.inputs
#define model_outputs layout.outputs
#define WORKSPACE_BYTES layout.workspace_bytes
#define LAYOUT &layout,

/* Returns false for a word that does not start with a dimension's name and a sign. */
static bool read_dimension(const char *word, int64_t *dimensions)
{
    const char *sign = strrchr(word, '=');
    for (int d = 0; sign && d < DIMENSION_COUNT; d++) {
        const char *name = model_dimensions[d].name;
        if (word + strlen(name) == sign && strncmp(word, name, strlen(name)) == 0) {
            char *end;
            dimensions[d] = strtoll(sign + 1, &end, 10);
            require(end > sign + 1 && !*end, word, "the size is not a number");
            return true;
        }
    }
    return false;
}

/* Takes the dimensions off the end of the arguments. */
static void lay_out(int *argc, char **argv)
{
    int64_t dimensions[DIMENSION_COUNT];
    for (int d = 0; d < DIMENSION_COUNT; d++)
        dimensions[d] = model_dimensions[d].lowest > 0 ? model_dimensions[d].lowest : 1;
    while (*argc > 2 && read_dimension(argv[*argc - 1], dimensions))
        --*argc;
    model_error error;
    require(model_lay_out(dimensions, &layout, &error), "laying out", error.message);
    for (const model_port *port = layout.outputs; port->name; port++) {
        printf("%s: %s[", port->name, port->dtype);
        for (int a = 0; a < port->rank; a++)
            printf("%s%lld", a ? ", " : "", (long long)port->shape[a]);
        printf("]\n");
    }
}
#else
#define LAYOUT
#define lay_out(argc, argv)
#endif

int main(int argc, char **argv)
{
    lay_out(&argc, argv);
    long runs = argc > 2 ? strtol(argv[2], NULL, 10) : 1;
    const char *folder = argc > 3 ? argv[3] : NULL;
    require(argc >= 2 && argc <= 4 && runs > 0 && runs <= INT_MAX, "usage",
            DIMENSION_COUNT ? "demo WEIGHTS [RUNS [FOLDER]] [DIMENSION=N]..."
                            : "demo WEIGHTS [RUNS [FOLDER]]");
    model_error error;
    require(model_load(argv[1], &error), "loading", error.message);

    void *inputs[INPUT_COUNT + 1], *outputs[OUTPUT_COUNT + 1];
    for (int i = 0; i < INPUT_COUNT; i++) {
        inputs[i] = allocate(model_inputs[i].bytes);
        if (folder)
            transfer(folder, true, i, inputs[i], model_inputs[i].bytes);
    }
    for (int i = 0; i < OUTPUT_COUNT; i++)
        outputs[i] = allocate(model_outputs[i].bytes);
    void *workspace = allocate(WORKSPACE_BYTES);

    double *times = allocate((size_t)runs * sizeof *times);
    for (long i = 0; i < runs; i++) {
        double start = milliseconds();
        require(model_run(LAYOUT(const void *const *) inputs, outputs, workspace, &error),
                "running", error.message);
        times[i] = milliseconds() - start;
    }
    for (int i = 0; folder && i < OUTPUT_COUNT; i++)
        transfer(folder, false, i, outputs[i], model_outputs[i].bytes);
    qsort(times, (size_t)runs, sizeof *times, compare);
    printf("median %.3f ms\n", times[runs / 2]);
    model_unload();
    return EXIT_SUCCESS;
}
