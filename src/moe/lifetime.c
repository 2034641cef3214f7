#include "moe/lifetime.h"

#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { GRACE_SECONDS = 10 };

/* No fus_lock, because MPI may fork as it starts. */
static pthread_mutex_t starting = PTHREAD_MUTEX_INITIALIZER;
static pid_t starter;
static atomic_bool has_stalled_peer;

bool fus_mpi_has_ended(void)
{
    int has_ended = 0;
    MPI_Finalized(&has_ended);
    return has_ended;
}

static void end_mpi(void)
{
    if (getpid() != starter || fus_mpi_has_ended()) /* A forked child is no rank. */
        return;
    if (has_stalled_peer) {
        (void)fflush(NULL);
        (void)signal(SIGALRM, SIG_DFL);
        alarm(GRACE_SECONDS);
    }
    MPI_Finalize();
    alarm(0);
}

static fus_status start_once(fus_error *error)
{
    int has_started = 0, thread_support = 0;
    MPI_Initialized(&has_started);
    if (has_started)
        return FUS_OK;
    FUS_TRY(
        fus_check_mpi(MPI_Init_thread(NULL, NULL, MPI_THREAD_MULTIPLE, &thread_support), error));
    starter = getpid();
    if (atexit(end_mpi) != 0)
        return fus_fail(error, FUS_SYSTEM, "cannot arrange for MPI to be finalised at exit");
    return FUS_OK;
}

static fus_status check_not_ended(fus_error *error)
{
    return fus_mpi_has_ended() ? fus_fail(error, FUS_INVALID, "MPI has been finalised") : FUS_OK;
}

fus_status fus_start_mpi(fus_error *error)
{
    FUS_TRY(check_not_ended(error));
    pthread_mutex_lock(&starting);
    fus_status status = start_once(error);
    pthread_mutex_unlock(&starting);
    return status;
}

/* MPI reports a bad handle to the world's handler, or since version 4 to this rank's own. Both
 * abort unless they are told otherwise. */
static bool is_communicator(MPI_Comm comm)
{
    const MPI_Comm reporters[] = {MPI_COMM_WORLD, MPI_COMM_SELF};
    MPI_Errhandler handlers[2];
    pthread_mutex_lock(&starting);
    for (int i = 0; i < 2; i++) {
        MPI_Comm_get_errhandler(reporters[i], &handlers[i]);
        MPI_Comm_set_errhandler(reporters[i], MPI_ERRORS_RETURN);
    }
    int size = 0;
    const bool is_known = comm && MPI_Comm_size(comm, &size) == MPI_SUCCESS;
    for (int i = 0; i < 2; i++) {
        MPI_Comm_set_errhandler(reporters[i], handlers[i]);
        MPI_Errhandler_free(&handlers[i]);
    }
    pthread_mutex_unlock(&starting);
    return is_known;
}

fus_status fus_find_communicator(int64_t number, MPI_Comm *comm, fus_error *error)
{
    int has_started = 0, length = 0;
    MPI_Initialized(&has_started); /* Whichever MPI made the communicator has. */
    if (has_started && number == (MPI_Fint)number) {
        FUS_TRY(check_not_ended(error));
        *comm = MPI_Comm_f2c((MPI_Fint)number);
        if (*comm == MPI_COMM_NULL || is_communicator(*comm))
            return FUS_OK;
    }
    char library[MPI_MAX_LIBRARY_VERSION_STRING] = "";
    MPI_Get_library_version(library, &length);
    return fus_fail(error, FUS_INVALID,
                    "the communicator is not one of the MPI that Fusile was built with (%.*s); "
                    "build mpi4py with the same",
                    (int)strcspn(library, ",\n"), library);
}

void fus_note_stalled_peer(void)
{
    has_stalled_peer = true;
}

fus_status fus_check_mpi(int code, fus_error *error)
{
    if (code == MPI_SUCCESS)
        return FUS_OK;
    char text[MPI_MAX_ERROR_STRING] = "";
    int length = 0;
    MPI_Error_string(code, text, &length);
    return fus_fail(error, FUS_SYSTEM, "MPI failed: %s", text);
}
