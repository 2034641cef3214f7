#include "state.h"

#include "model.h"
#include "runner.h"

typedef struct {
    PyObject base;
    model_object *model;
    fus_state *state;
    bool is_busy; /* The GIL guards it. */
} state_object;

static bool check_idle(const state_object *self)
{
    if (self->is_busy)
        PyErr_SetString(error_class(FUS_INVALID),
                        "the state is in the middle of a run; give each thread its own");
    return !self->is_busy;
}

static bool run_unlocked(const state_object *self, const runner *call)
{
    fus_error error;
    unlocked_work work;
    begin_work(&work);
    return end_work(&work, fus_state_run(self->state, call->inputs, call->outputs, &error), &error);
}

static PyObject *run(PyObject *object, PyObject *feed)
{
    state_object *self = (state_object *)object;
    runner *call = check_idle(self) ? take_runner(self->model) : NULL;
    if (!call)
        return NULL;
    self->is_busy = true;
    const bool has_run = borrow_some_inputs(self->model, feed, call) && run_unlocked(self, call);
    self->is_busy = false;
    return end_run(self->model, call, has_run);
}

static PyObject *read_carry(PyObject *object, PyObject *number)
{
    const state_object *self = (state_object *)object;
    const size_t carry = PyLong_AsSize_t(number);
    if (PyErr_Occurred() || !check_idle(self))
        return NULL;
    fus_error error;
    fus_tensor value;
    if (fus_state_read(self->state, carry, &value, &error) != FUS_OK)
        return raise_error(&error);
    PyObject *array = adopt_tensor(&value);
    fus_tensor_free(&value);
    return array;
}

/* Takes a model, and an array of fus_carried_pair. */
static PyObject *new_state(PyTypeObject *type, PyObject *arguments, PyObject *Py_UNUSED(keywords))
{
    PyObject *model = NULL;
    Py_buffer carries;
    if (!PyArg_ParseTuple(arguments, "O!y*", model_type(), &model, &carries))
        return NULL;
    PyObject *object = PyType_GenericAlloc(type, 0);
    state_object *self = (state_object *)object;
    fus_error error;
    if (self) {
        self->model = (model_object *)Py_NewRef(model);
        if (fus_state_new(self->model->model, carries.buf,
                          (size_t)carries.len / sizeof(fus_carried_pair), &self->state,
                          &error) != FUS_OK) {
            Py_CLEAR(object);
            raise_error(&error);
        }
    }
    PyBuffer_Release(&carries);
    return object;
}

static void free_state(PyObject *object)
{
    state_object *self = (state_object *)object;
    fus_state_free(self->state);
    Py_XDECREF((PyObject *)self->model);
    free_object(object);
}

bool add_state_type(PyObject *module)
{
    static PyMethodDef methods[] = {
        {"run", run, METH_O,
         "run($self, inputs, /)\n--\n\n"
         "Runs the model, and returns the outputs that are not carried. A carried input is given\n"
         "on the first run, or to reset it."},
        {"_read", read_carry, METH_O, NULL},
        {0},
    };
    return add_type(module, "fusile._native.State", sizeof(state_object), new_state, free_state,
                    methods);
}
