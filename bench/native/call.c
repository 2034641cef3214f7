/* Prints the seconds that one fus_run takes on a model from one short float32 vector to another. */
#include <fusile/fusile.h>

#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum { LENGTH = 16, CALLS = 20000 };

static void require(fus_status status, const fus_error *error)
{
    if (status != FUS_OK) {
        (void)fprintf(stderr, "%s\n", error->message);
        exit(EXIT_FAILURE);
    }
}

static double now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec * 1e-9;
}

static double seconds_per_call(fus_context *context, bool allocates)
{
    static float source[LENGTH];
    static float target[LENGTH];
    fus_error error;
    fus_tensor input = {.data = source, .dtype = FUS_F32, .rank = 1, .shape = {LENGTH}};
    fus_tensor output = input;
    require(fus_prepare(context, &input, &output, &error), &error);
    output.data = allocates ? NULL : target;

    double start = now();
    for (int call = 0; call < CALLS; call++) {
        require(fus_run(context, &input, &output, &error), &error);
        if (allocates)
            fus_tensor_free(&output);
    }
    return (now() - start) / CALLS;
}

int main(int count, char **arguments)
{
    if (count != 3) {
        (void)fputs("usage: bench_call MODEL given|allocated\n", stderr);
        return EXIT_FAILURE;
    }
    bool allocates = strcmp(arguments[2], "allocated") == 0;
    fus_error error;
    fus_model *model = NULL;
    fus_context *context = NULL;
    require(fus_model_load(arguments[1], NULL, &model, &error), &error);
    require(fus_context_new(model, &context, &error), &error);
    seconds_per_call(context, allocates); /* Plans, and loads the kernel. */
    printf("%g\n", seconds_per_call(context, allocates));
    fus_context_free(context);
    fus_model_free(model);
    return EXIT_SUCCESS;
}
