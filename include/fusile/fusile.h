/* Fusile: an operator-fusion tensor compiler.
 *
 * Load or build a model, make one context for each thread that will run it, and call fus_run.
 * The library never prints, aborts or exits. A function that can fail returns a status, describes
 * the failure in `error` (which may be NULL), and hands out its results only on success.
 */
#ifndef FUSILE_FUSILE_H
#define FUSILE_FUSILE_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define FUS_API __attribute__((visibility("default")))

FUS_API const char *fus_version(void);

/* Errors */

typedef enum {
    FUS_OK = 0,
    FUS_INVALID = 1,     /* A model, input or option is wrong, or a run met a bad value. */
    FUS_UNSUPPORTED = 2, /* Valid, but beyond what Fusile does. */
    FUS_NO_MEMORY = 3,
    FUS_SYSTEM = 4,   /* A file, a thread or the C compiler failed. */
    FUS_INTERNAL = 5, /* A bug in Fusile. */
} fus_status;

typedef struct {
    fus_status status;
    char message[4096];
} fus_error;

/* Tensors */

/* The numbers are those of ONNX's TensorProto.DataType. A bool is one byte, true unless zero.
 * An element of fewer than 8 bits has the low bits of a byte to itself. */
typedef enum {
    FUS_NO_DTYPE = 0,
    FUS_F32 = 1,
    FUS_U8 = 2,
    FUS_I8 = 3,
    FUS_U16 = 4,
    FUS_I16 = 5,
    FUS_I32 = 6,
    FUS_I64 = 7,
    FUS_BOOL = 9,
    FUS_F16 = 10,
    FUS_F64 = 11,
    FUS_U32 = 12,
    FUS_U64 = 13,
    FUS_C64 = 14,  /* Two FUS_F32, real then imaginary. */
    FUS_C128 = 15, /* Two FUS_F64. */
    FUS_BF16 = 16,
    FUS_F8E4M3FN = 17,
    FUS_F8E4M3FNUZ = 18,
    FUS_F8E5M2 = 19,
    FUS_F8E5M2FNUZ = 20,
    FUS_U4 = 21,
    FUS_I4 = 22,
    FUS_F4E2M1 = 23,
    FUS_F8E8M0 = 24,
    FUS_U2 = 25,
    FUS_I2 = 26,
    FUS_F6E2M3 = 27,
    FUS_F6E3M2 = 28,
    FUS_HIF8 = 34, /* HiFloat8, which ONNX lacks. */
} fus_dtype;

/* NumPy's name for the dtype, such as "float32"; NULL if the number names none. */
FUS_API const char *fus_dtype_name(fus_dtype dtype);
/* Bytes in one element; 0 if the number names no dtype. */
FUS_API size_t fus_dtype_size(fus_dtype dtype);

#define FUS_MAX_RANK 12
#define FUS_UNKNOWN (-1) /* A rank or dimension that the model leaves open. */

typedef struct {
    /* The first element, aligned to the dtype unless it is a float of a model's input. May be NULL
     * if the tensor is empty. */
    void *data;
    fus_dtype dtype;
    int rank;
    int64_t shape[FUS_MAX_RANK];
    const int64_t *strides; /* In elements, one for each axis. NULL means dense and row-major. */
} fus_tensor;

/* Options */

typedef struct fus_options fus_options;

FUS_API fus_status fus_options_new(fus_options **options, fus_error *error);
/* Sets "threads", "fast", "strict", "precision", "target", "cache_dir", "entry", "grid",
 * "output_mode", "flatten_mode", or an option of a target, such as "isa" or "cc". One that is not
 * set takes its value from the environment, or else its default. */
FUS_API fus_status fus_options_set(fus_options *options, const char *name, const char *value,
                                   fus_error *error);
FUS_API void fus_options_free(fus_options *options);

/* Models. Threads may share one. `options` may be NULL, and need not outlive the call. */

typedef struct fus_model fus_model;

FUS_API fus_status fus_model_load(const char *path, const fus_options *options, fus_model **model,
                                  fus_error *error);
/* The bytes are copied. */
FUS_API fus_status fus_model_load_bytes(const void *bytes, size_t size, const fus_options *options,
                                        fus_model **model, fus_error *error);
/* A model that gives only these outputs, in this order, and computes nothing else. It shares the
 * weights, and either model may be freed first. */
FUS_API fus_status fus_model_select(fus_model *model, const size_t *outputs, size_t count,
                                    fus_model **selection, fus_error *error);
/* Free the model's contexts and states first. */
FUS_API void fus_model_free(fus_model *model);

/* What a model declares of one of its inputs or outputs. */
typedef struct {
    const char *name;
    fus_dtype dtype;                     /* FUS_NO_DTYPE if an output's is not declared. */
    int rank;                            /* May be FUS_UNKNOWN. */
    int64_t shape[FUS_MAX_RANK];         /* Entries may be FUS_UNKNOWN. */
    const char *dim_names[FUS_MAX_RANK]; /* The names of unknown dimensions; else NULL. */
    int is_optional;                     /* An input that has a default value. */
} fus_port;

FUS_API size_t fus_model_input_count(const fus_model *model);
FUS_API size_t fus_model_output_count(const fus_model *model);
/* The result lives as long as the model. It is NULL if the index is out of range. */
FUS_API const fus_port *fus_model_input(const fus_model *model, size_t index);
FUS_API const fus_port *fus_model_output(const fus_model *model, size_t index);

typedef struct {
    const char *key, *value;
} fus_property;

/* What a file says about its model. A text that it lacks is "". */
typedef struct {
    const char *producer_name, *producer_version, *domain, *description;
    const char *graph_name, *graph_description;
    int64_t version;
    const fus_property *properties;
    size_t property_count;
} fus_metadata;

/* The result lives as long as the model. */
FUS_API const fus_metadata *fus_model_metadata(const fus_model *model);

/* What has made the model slow, or NULL: it had to run on the interpreter, or its kernels could not
 * be cached. */
FUS_API const char *fus_model_warning(const fus_model *model);

/* Building a model from ONNX's operators. Values are known by name. The first mistake is
 * remembered, later calls do nothing, and fus_builder_finish reports it. All data is copied. */

typedef struct fus_builder fus_builder;

/* `opset` is the version of ONNX's operator set that the nodes follow. */
FUS_API fus_status fus_builder_new(int opset, fus_builder **builder, fus_error *error);
FUS_API void fus_builder_input(fus_builder *builder, const fus_port *port);
FUS_API void fus_builder_constant(fus_builder *builder, const char *name, const fus_tensor *value);
/* `op` may start with another domain than ONNX's, as in "hfusion.cast". `inputs` and `outputs` each
 * end with NULL. "" leaves an optional slot empty. */
FUS_API void fus_builder_node(fus_builder *builder, const char *op, const char *const *inputs,
                              const char *const *outputs);
/* These give an attribute to the latest node. A single number is a list of one. */
FUS_API void fus_builder_ints(fus_builder *builder, const char *name, const int64_t *values,
                              size_t count);
FUS_API void fus_builder_floats(fus_builder *builder, const char *name, const float *values,
                                size_t count);
FUS_API void fus_builder_string(fus_builder *builder, const char *name, const char *value);
FUS_API void fus_builder_tensor(fus_builder *builder, const char *name, const fus_tensor *value);
FUS_API void fus_builder_output(fus_builder *builder, const char *name);
/* Frees the builder, whether or not it succeeds. */
FUS_API fus_status fus_builder_finish(fus_builder *builder, const fus_options *options,
                                      fus_model **model, fus_error *error);

/* Inference, without data, for a builder that holds one node. The arrays have an entry for each
 * name that the node lists. Either call takes the place of fus_builder_finish: it frees the
 * builder. Shapes are inferred for the domain "cann"; of a port, only rank and shape count. */
FUS_API fus_status fus_infer_dtypes(fus_builder *builder, const fus_dtype *inputs,
                                    fus_dtype *outputs, fus_error *error);
FUS_API fus_status fus_infer_shapes(fus_builder *builder, const fus_port *inputs, fus_port *outputs,
                                    fus_error *error);

/* Running. A context holds the working memory of one run at a time.
 *
 * `inputs` and `outputs` have one entry for each of the model's, in its order. An optional input
 * is left out by giving it FUS_NO_DTYPE. */

typedef struct fus_context fus_context;

FUS_API fus_status fus_context_new(fus_model *model, fus_context **context, fus_error *error);
FUS_API void fus_context_free(fus_context *context);

/* Plans for these inputs, waits for compiled kernels if there is a C compiler, and describes the
 * outputs, leaving their data NULL. */
FUS_API fus_status fus_prepare(fus_context *context, const fus_tensor *inputs, fus_tensor *outputs,
                               fus_error *error);
/* Runs the model. An output whose data is NULL is allocated, for fus_tensor_free to release. Any
 * other is written where it is: it must be as fus_prepare describes it, and overlap nothing else.
 *
 * But an output may be given the very `data` of an input of its dtype that has no strides. That
 * input is then updated in place, and a scatter or concatenation costs only what it adds. After a
 * failure it may be partly updated. */
FUS_API fus_status fus_run(fus_context *context, const fus_tensor *inputs, fus_tensor *outputs,
                           fus_error *error);
/* Releases data that fus_run allocated, and sets the pointer to NULL. */
FUS_API void fus_tensor_free(fus_tensor *tensor);

/* State: outputs that are the next run's inputs, such as a cache of keys. They stay inside, where
 * they are updated in place. One thread at a time may use a state, and a model may have many. */

typedef struct fus_state fus_state;

typedef struct {
    size_t input, output; /* Indices. The input's next value is the output's last. */
} fus_carried_pair;

FUS_API fus_status fus_state_new(fus_model *model, const fus_carried_pair *carries, size_t count,
                                 fus_state **state, fus_error *error);
FUS_API void fus_state_free(fus_state *state);
/* As fus_run. A carried input is given on the first run, or to reset it, and is copied. After that
 * it has FUS_NO_DTYPE. A carried output's data is NULL, and stays so.
 *
 * A failure leaves the state as it was. Where it cannot, each later use fails with the cause, until
 * the carried inputs are given again. */
FUS_API fus_status fus_state_run(fus_state *state, const fus_tensor *inputs, fus_tensor *outputs,
                                 fus_error *error);
/* Gives a copy of what carries[carry] holds, for fus_tensor_free to release. */
FUS_API fus_status fus_state_read(const fus_state *state, size_t carry, fus_tensor *value,
                                  fus_error *error);

/* With the target "cuda", a tensor's data may also be on a device. `stream` is a cudaStream_t. */

/* As fus_run, but it leaves the work on the stream, unless an output is in host memory. If the
 * model checks its data, as for indices, it waits for those checks. */
FUS_API fus_status fus_enqueue(fus_context *context, const fus_tensor *inputs, fus_tensor *outputs,
                               void *stream, fus_error *error);
/* Waits for the stream. */
FUS_API fus_status fus_synchronize(fus_context *context, void *stream, fus_error *error);

/* What the commands of the same names do, for the shapes of these inputs, on any target. A text is
 * the caller's to free. */

typedef enum {
    FUS_REPORT_AS_JSON = 1,
    FUS_REPORT_AS_HTML = 2,  /* These three are for fus_explain alone. */
    FUS_REPORT_SOURCE = 4,   /* Adds the generated code. */
    FUS_REPORT_MEASURED = 8, /* Runs the kernels, and adds their times. */
} fus_report_flag;

/* The kernels, and the reason for each boundary. */
FUS_API fus_status fus_explain(fus_context *context, const fus_tensor *inputs, unsigned flags,
                               char **text, fus_error *error);
/* Compares the kernels with the reference interpreter. A difference is no failure: it clears
 * *passed. */
FUS_API fus_status fus_check(fus_context *context, const fus_tensor *inputs, unsigned flags,
                             int *passed, char **text, fus_error *error);

/* The sizes that an export takes for a dimension, both ends included. Its name is the model's own,
 * or INPUT.AXIS. */
typedef struct {
    const char *name;
    int64_t lowest, highest;
} fus_dimension;

/* Writes source code that builds without Fusile. The inputs are dense, and give the size of each
 * dimension that has no range. `prefix` may be NULL. */
FUS_API fus_status fus_export(fus_context *context, const fus_tensor *inputs,
                              const fus_dimension *ranges, size_t range_count, const char *folder,
                              const char *prefix, fus_error *error);

/* Totals for the whole process. */

typedef enum {
    FUS_STAT_KERNELS_COMPILED = 0, /* Functions given to the C compiler. */
    FUS_STAT_KERNELS_RUN = 1,
    FUS_STAT_INTERPRETED_OPS = 2, /* For each run, its maps that had no compiled code. */
    FUS_STAT_PLANS_BUILT = 3,
} fus_stat;

FUS_API uint64_t fus_stat_total(fus_stat stat);

#ifdef __cplusplus
}
#endif

#endif
