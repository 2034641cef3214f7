/* fusile._moe: the calls of fusile/moe.py. A module of its own, so that only it needs MPI.
 *
 * A failure of a collective call is returned, not raised. So whatever is raised has happened on
 * this rank alone, and moe.py passes it to `refuse`, which takes part in the call in its place.
 */
#include "../native/arrays.h"
#include "moe/lifetime.h"
#include "moe/route.h"

#define GROUP "fusile._moe.Group"
#define SENT "fusile._moe.Sent"

enum { MAX_ARRAYS = 16 };

static PyObject *failure_of(const fus_error *error)
{
    PyObject *type = NULL, *failure = NULL, *traceback = NULL;
    raise_error(error);
    PyErr_Fetch(&type, &failure, &traceback);
    PyErr_NormalizeException(&type, &failure, &traceback);
    Py_XDECREF(type);
    Py_XDECREF(traceback);
    return failure;
}

/* Groups */

/* Takes Fortran's number for a communicator, or None for the world. */
static int read_comm(PyObject *number, MPI_Comm *comm)
{
    fus_error error;
    *comm = MPI_COMM_WORLD;
    int64_t value = number == Py_None ? 0 : PyLong_AsLongLong(number);
    if (PyErr_Occurred())
        return false;
    fus_status status =
        number == Py_None ? fus_start_mpi(&error) : fus_find_communicator(value, comm, &error);
    return status == FUS_OK || raise_error(&error);
}

static int read_group(PyObject *capsule, fus_moe_group **group)
{
    return (*group = PyCapsule_GetPointer(capsule, GROUP)) != NULL;
}

static void abandon_group(PyObject *capsule)
{
    fus_moe_abandon(PyCapsule_GetPointer(capsule, GROUP));
}

static PyObject *open_group(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    MPI_Comm comm = MPI_COMM_NULL;
    fus_moe_settings given;
    if (!PyArg_ParseTuple(arguments, "O&(lllllllll)d", read_comm, &comm, &given.moe_expert_num,
                          &given.hidden, &given.max_tokens, &given.top_k, &given.shared_expert_num,
                          &given.shared_expert_rank_num, &given.zero_expert_num,
                          &given.copy_expert_num, &given.const_expert_num, &given.timeout))
        return NULL;
    fus_moe_group *group = NULL;
    fus_error error;
    PyThreadState *thread = PyEval_SaveThread();
    fus_status status = fus_moe_group_new(comm, &given, &group, &error);
    PyEval_RestoreThread(thread);
    if (status != FUS_OK)
        return failure_of(&error);
    return Py_BuildValue("Nii", PyCapsule_New(group, GROUP, abandon_group), group->channel.rank,
                         group->channel.size);
}

static PyObject *close_group(PyObject *Py_UNUSED(module), PyObject *capsule)
{
    fus_moe_group *group = NULL;
    if (!read_group(capsule, &group) || PyCapsule_SetDestructor(capsule, NULL) != 0 ||
        PyCapsule_SetName(capsule, NULL) != 0)
        return NULL;
    PyThreadState *thread = PyEval_SaveThread();
    fus_moe_group_free(group);
    PyEval_RestoreThread(thread);
    Py_RETURN_NONE;
}

/* Takes a communicator if the call is "open", and else a group. */
static PyObject *refuse(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    PyObject *subject = NULL;
    const char *call = NULL, *reason = NULL;
    int is_unsupported = 0;
    if (!PyArg_ParseTuple(arguments, "Ossp", &subject, &call, &reason, &is_unsupported))
        return NULL;
    MPI_Comm comm = MPI_COMM_NULL;
    fus_moe_group *group = NULL;
    if (!(strcmp(call, "open") == 0 ? read_comm(subject, &comm) : read_group(subject, &group)))
        return NULL;
    fus_error refusal, error;
    fus_describe(&refusal, is_unsupported ? FUS_UNSUPPORTED : FUS_INVALID, "%s", reason);
    PyThreadState *thread = PyEval_SaveThread();
    if (group)
        fus_moe_refuse(group, strcmp(call, "dispatch") == 0 ? FUS_CALL_DISPATCH : FUS_CALL_COMBINE,
                       &refusal, &error);
    else
        fus_moe_refuse_group(comm, &refusal, &error);
    PyEval_RestoreThread(thread);
    return failure_of(&error);
}

/* Sents */

static int read_sent(PyObject *capsule, fus_moe_sent **sent)
{
    return (*sent = PyCapsule_GetPointer(capsule, SENT)) != NULL;
}

static void free_sent(PyObject *capsule)
{
    fus_moe_sent_free(PyCapsule_GetPointer(capsule, SENT));
}

static PyObject *new_sent(PyObject *Py_UNUSED(module), PyObject *capsule)
{
    fus_moe_group *group = NULL;
    fus_moe_sent *sent = NULL;
    fus_error error;
    if (!read_group(capsule, &group))
        return NULL;
    if (fus_moe_sent_new(group, &sent, &error) != FUS_OK)
        return raise_error(&error);
    PyObject *made = PyCapsule_New(sent, SENT, free_sent);
    if (!made)
        fus_moe_sent_free(sent);
    return made;
}

static PyObject *view_or_none(fus_tensor tensor, PyObject *keeper)
{
    return tensor.dtype == FUS_NO_DTYPE ? Py_NewRef(Py_None) : view_tensor(tensor, keeper);
}

/* Gives its arrays, and the shape and dtype of the tokens that were dispatched. */
static PyObject *view_sent(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    fus_moe_sent *sent = NULL;
    PyObject *keeper = NULL;
    if (!PyArg_ParseTuple(arguments, "O&O", read_sent, &sent, &keeper))
        return NULL;
    const fus_route *route = (const fus_route *)sent;
    return Py_BuildValue("(NNNNN)(ll)s", view_tensor(sent->expand_x, keeper),
                         view_or_none(sent->dynamic_scales, keeper),
                         view_tensor(sent->expert_token_nums, keeper),
                         view_tensor(sent->ep_recv_count, keeper),
                         view_tensor(sent->assist_info_for_combine, keeper), route->tokens,
                         sent->expand_x.shape[1], fus_dtype_name(route->token));
}

/* Dispatch and combine */

/* Fills the tensors, whose list ends with NULL, from the values of a dict, in order. */
static bool borrow_arrays(PyObject *arrays, fus_tensor *const *tensors, array_loan *loans)
{
    PyObject *name = NULL, *array = NULL;
    Py_ssize_t position = 0;
    for (int i = 0; tensors[i] && PyDict_Next(arrays, &position, &name, &array); i++)
        if (array != Py_None && !borrow_array(array, name, tensors[i], &loans[i]))
            return false;
    return true;
}

static PyObject *finish(array_loan *loans, fus_status status, const fus_error *error)
{
    for (int i = 0; i < MAX_ARRAYS; i++)
        end_loan(&loans[i]);
    if (PyErr_Occurred())
        return NULL;
    return status == FUS_OK ? Py_NewRef(Py_None) : failure_of(error);
}

static PyObject *dispatch(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    fus_moe_group *group = NULL;
    fus_moe_sent *sent = NULL;
    PyObject *arrays = NULL;
    fus_moe_dispatch_inputs inputs = {0};
    if (!PyArg_ParseTuple(arguments, "O&O&O!iii", read_group, &group, read_sent, &sent,
                          &PyDict_Type, &arrays, &inputs.quant_mode, &inputs.y_dtype,
                          &inputs.expert_token_nums_type))
        return NULL;
    fus_tensor *tensors[] = {&inputs.x, &inputs.expert_ids, &inputs.scales, &inputs.x_active_mask,
                             NULL};
    array_loan loans[MAX_ARRAYS] = {0};
    fus_status status = FUS_OK;
    fus_error error;
    if (borrow_arrays(arrays, tensors, loans)) {
        PyThreadState *thread = PyEval_SaveThread();
        status = fus_moe_dispatch(group, &inputs, sent, &error);
        PyEval_RestoreThread(thread);
    }
    return finish(loans, status, &error);
}

/* With a last argument, which is norm_eps, it adds and normalises too. */
static PyObject *combine(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    fus_moe_group *group = NULL;
    fus_moe_sent *sent = NULL;
    PyObject *arrays = NULL;
    fus_moe_combine_inputs inputs = {0};
    fus_moe_norm norm = {0};
    fus_tensor x = {0};
    if (!PyArg_ParseTuple(arguments, "O&O&O!i|f", read_group, &group, read_sent, &sent,
                          &PyDict_Type, &arrays, &inputs.comm_quant_mode, &norm.norm_eps))
        return NULL;
    bool has_norm = PyTuple_Size(arguments) == 5;
    /* clang-format off */
    fus_tensor *tensors[] = {
        &inputs.expert_out, &inputs.expert_scales, &inputs.x_active_mask, &inputs.shared_expert_x,
        &inputs.ori_x, &inputs.const_expert_alpha_1, &inputs.const_expert_alpha_2,
        &inputs.const_expert_v, &x, &norm.residual_x, &norm.gamma, &norm.y, &norm.rstd, NULL};
    /* clang-format on */
    array_loan loans[MAX_ARRAYS] = {0};
    fus_status status = FUS_OK;
    fus_error error;
    if (borrow_arrays(arrays, tensors, loans)) {
        PyThreadState *thread = PyEval_SaveThread();
        status = has_norm ? fus_moe_combine_add_rms_norm(group, sent, &inputs, &norm, &x, &error)
                          : fus_moe_combine(group, sent, &inputs, &x, &error);
        PyEval_RestoreThread(thread);
    }
    return finish(loans, status, &error);
}

PyMODINIT_FUNC PyInit__moe(void);

PyMODINIT_FUNC PyInit__moe(void)
{
    static PyMethodDef functions[] = {
        {"open_group", open_group, METH_VARARGS, NULL}, {"close_group", close_group, METH_O, NULL},
        {"refuse", refuse, METH_VARARGS, NULL},         {"new_sent", new_sent, METH_O, NULL},
        {"view_sent", view_sent, METH_VARARGS, NULL},   {"dispatch", dispatch, METH_VARARGS, NULL},
        {"combine", combine, METH_VARARGS, NULL},       {0}};
    static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "fusile._moe", .m_size = -1,
                                     .m_methods = functions};
    return start_errors() && start_arrays() ? PyModule_Create(&definition) : NULL;
}
