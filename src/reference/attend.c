#include "reference/attend.h"

#include "ir/attend.h"
#include "reference/arithmetic.h"

#include <float.h>
#include <math.h>

enum { QUERIES, KEYS, VALUES, RANGES };

/* One query, and the keys and values that it sees. */
typedef struct {
    const double *query, *keys, *values;
    int64_t count, depth, width;
    double *weights; /* For each key, exp(score - peak). */
    double peak, total;
    double largest; /* The greatest sum of the magnitudes of a score's terms. */
} row;

static void read_reals(const fus_array *x, int64_t first, int64_t count, double *reals)
{
    for (int64_t i = 0; i < count; i++)
        reals[i] = fus_decode_float(FUS_F32, fus_get_element(x, first + i));
}

static void weigh_keys(row *r)
{
    r->peak = -INFINITY;
    r->total = r->largest = 0;
    for (int64_t k = 0; k < r->count; k++) {
        double score = 0, magnitude = 0;
        for (int64_t d = 0; d < r->depth; d++) {
            score += r->query[d] * r->keys[k * r->depth + d];
            magnitude += fabs(r->query[d] * r->keys[k * r->depth + d]);
        }
        r->weights[k] = score;
        r->peak = fmax(r->peak, score);
        r->largest = isnan(magnitude) ? INFINITY : fmax(r->largest, magnitude);
    }
    for (int64_t k = 0; k < r->count; k++)
        r->total += r->weights[k] = exp(r->weights[k] - (r->peak == -INFINITY ? 0 : r->peak));
}

static void write_results(const row *r, float *results)
{
    for (int64_t e = 0; e < r->width; e++) {
        double sum = 0;
        for (int64_t k = 0; k < r->count; k++)
            sum += r->weights[k] * r->values[k * r->width + e];
        results[e] = (float)sum;
    }
    results[r->width + FUS_PEAK_COLUMN] = (float)r->peak;
    results[r->width + FUS_TOTAL_COLUMN] = (float)r->total;
}

/* An error in a score or in the peak is a relative one in a weight. Beside that, a weight is
 * rounded by exp, and again each time that the peak rises. */
static void write_errors(const row *r, float *errors)
{
    const double roundoff = 0x1p-24, keys = (double)r->count;
    const double of_score = roundoff * (9 + sqrt((double)r->depth)) * r->largest;
    const double of_sum = expm1(3 * of_score) + roundoff * (16 + sqrt(keys) + keys / 4);
    for (int64_t e = 0; e < r->width; e++) {
        double magnitude = 0;
        for (int64_t k = 0; k < r->count; k++)
            magnitude += (r->weights[k] * of_sum + FLT_MIN) * fabs(r->values[k * r->width + e]);
        errors[e] = (float)(magnitude + keys * FLT_TRUE_MIN);
    }
    errors[r->width + FUS_PEAK_COLUMN] = (float)(of_score + (double)r->depth * FLT_TRUE_MIN);
    errors[r->width + FUS_TOTAL_COLUMN] = (float)(r->total * of_sum);
}

static void visit_rows(const fus_node *node, const fus_array *const *operands,
                       void (*write)(const row *r, float *results), float *results,
                       fus_arena *scratch)
{
    const int last = node->shape.rank - 1;
    const int64_t *dims = operands[KEYS]->node->shape.dims, height = node->shape.dims[last - 1];
    const int64_t length = dims[last - 1], columns = node->shape.dims[last];
    row r = {.depth = dims[last], .width = columns - FUS_SOFTMAX_COLUMNS};
    double *query = FUS_NEW(scratch, double, r.depth);
    double *keys = FUS_NEW(scratch, double, length *r.depth);
    double *values = FUS_NEW(scratch, double, length *r.width);
    r.query = query;
    r.weights = FUS_NEW(scratch, double, length);
    for (int64_t m = 0; m < fus_elements(&node->shape) / columns; m++) {
        if (m % height == 0) {
            read_reals(operands[KEYS], m / height * length * r.depth, length * r.depth, keys);
            read_reals(operands[VALUES], m / height * length * r.width, length * r.width, values);
        }
        read_reals(operands[QUERIES], m * r.depth, r.depth, query);
        const int64_t first =
            fus_clamp((int64_t)fus_get_element(operands[RANGES], 2 * m), 0, length);
        const int64_t end = (int64_t)fus_get_element(operands[RANGES], 2 * m + 1);
        r.count = fus_clamp(end, first, length) - first;
        r.keys = keys + first * r.depth;
        r.values = values + first * r.width;
        weigh_keys(&r);
        write(&r, results + m * columns);
    }
}

void fus_compute_attention(const fus_node *node, const fus_array *const *operands, float *results,
                           fus_arena *scratch)
{
    visit_rows(node, operands, write_results, results, scratch);
}

void fus_bound_attention(const fus_node *node, const fus_array *const *operands, float *errors,
                         fus_arena *scratch)
{
    visit_rows(node, operands, write_errors, errors, scratch);
}

double fus_attention_work(const fus_graph *graph, const fus_node *node)
{
    const fus_shape *keys = &fus_at(graph, node->args[KEYS])->shape;
    return (double)keys->dims[keys->rank - 2] *
           (double)(fus_elements(&node->shape) +
                    fus_elements(&fus_at(graph, node->args[QUERIES])->shape));
}
