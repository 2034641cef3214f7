/* Embeds a sentence with a BERT-like ONNX model, through the public C API.
 *
 *     embed model.onnx 101 7592 2088 102
 *
 * takes the sentence as token ids, and prints the mean of the tokens' vectors at unit length.
 */
#include <fusile/fusile.h>

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_TOKENS = 512, MAX_PORTS = 8 };

typedef struct {
    int count;
    int64_t ids[MAX_TOKENS], mask[MAX_TOKENS], types[MAX_TOKENS];
} sentence;

/* Inputs go in the model's order. If it wants one that we lack, fus_run will say which. */
static fus_tensor input_named(const char *name, sentence *tokens)
{
    fus_tensor tensor = {.dtype = FUS_I64, .rank = 2, .shape = {1, tokens->count}};
    if (strcmp(name, "input_ids") == 0)
        tensor.data = tokens->ids;
    else if (strcmp(name, "attention_mask") == 0)
        tensor.data = tokens->mask;
    else if (strcmp(name, "token_type_ids") == 0)
        tensor.data = tokens->types;
    else
        tensor.dtype = FUS_NO_DTYPE;
    return tensor;
}

/* `states` has the shape [1, tokens, width]. */
static double sum_over_tokens(const fus_tensor *states, int64_t feature)
{
    const float *values = states->data;
    double sum = 0;
    for (int64_t token = 0; token < states->shape[1]; token++)
        sum += values[token * states->shape[2] + feature];
    return sum;
}

static void print_embedding(const fus_tensor *states)
{
    double length = 0;
    for (int64_t i = 0; i < states->shape[2]; i++)
        length = hypot(length, sum_over_tokens(states, i));
    for (int64_t i = 0; i < states->shape[2]; i++)
        printf("%.7f\n", sum_over_tokens(states, i) / length);
}

static int complain(const char *message)
{
    (void)fprintf(stderr, "embed: %s\n", message);
    return EXIT_FAILURE;
}

static int embed(fus_model *model, sentence *tokens)
{
    if (fus_model_input_count(model) > MAX_PORTS || fus_model_output_count(model) > MAX_PORTS)
        return complain("the model has too many inputs or outputs");
    fus_tensor inputs[MAX_PORTS] = {0};
    fus_tensor outputs[MAX_PORTS] = {0}; /* With no data, so fus_run allocates them. */
    for (size_t i = 0; i < fus_model_input_count(model); i++)
        inputs[i] = input_named(fus_model_input(model, i)->name, tokens);

    fus_error error;
    fus_context *context = NULL;
    int result = EXIT_SUCCESS;
    if (fus_context_new(model, &context, &error) != FUS_OK ||
        fus_run(context, inputs, outputs, &error) != FUS_OK)
        result = complain(error.message);
    else if (outputs[0].dtype != FUS_F32 || outputs[0].rank != 3)
        result = complain("the model's first output is not a float32 vector for each token");
    else
        print_embedding(&outputs[0]);

    if (fus_model_warning(model))
        complain(fus_model_warning(model));
    for (size_t i = 0; i < fus_model_output_count(model); i++)
        fus_tensor_free(&outputs[i]);
    fus_context_free(context);
    return result;
}

int main(int argc, char **argv)
{
    sentence tokens = {.count = argc - 2};
    if (tokens.count < 1 || tokens.count > MAX_TOKENS)
        return complain("usage: embed MODEL TOKEN_ID... (at most 512 of them)");
    for (int i = 0; i < tokens.count; i++) {
        char *end = NULL;
        tokens.ids[i] = strtoll(argv[i + 2], &end, 10);
        tokens.mask[i] = 1;
        if (end == argv[i + 2] || *end)
            return complain("a token id is not a number");
    }

    fus_error error;
    fus_model *model = NULL;
    if (fus_model_load(argv[1], NULL, &model, &error) != FUS_OK)
        return complain(error.message);
    int result = embed(model, &tokens);
    fus_model_free(model);
    return result;
}
