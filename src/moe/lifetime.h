/* MPI's start and end, for a process in which nothing else sees to them. */
#pragma once

#include "base/status.h"

#include <mpi.h>
#include <stdbool.h>

/* Initialises MPI unless that has been done, and then finalises it at exit. */
fus_status fus_start_mpi(fus_error *error);
bool fus_mpi_has_ended(void);

/* Finalising waits for all ranks. After this it waits a few seconds, and then the process ends
 * without it, which makes the launcher end the job. */
void fus_note_stalled_peer(void);

/* Takes the result of an MPI function. */
fus_status fus_check_mpi(int code, fus_error *error);
/* The communicator that Fortran knows by this number. One of another MPI is refused. */
fus_status fus_find_communicator(int64_t number, MPI_Comm *comm, fus_error *error);
