#include "target/cpu/cost/machine.h"

#include <math.h>
#include <unistd.h>

const fus_figure_row *fus_figure_info(int figure)
{
#define AS_ROW(name, field, typical, unit, meaning) \
    {#name, meaning, FUS_IN_##unit, offsetof(fus_machine, field)},
    static const fus_figure_row rows[] = {FUS_MACHINE_FIGURES(AS_ROW)};
#undef AS_ROW
    return &rows[figure];
}

static double cache_bytes(int name, double typical)
{
    long bytes = sysconf(name);
    return bytes > 0 ? (double)bytes : typical;
}

fus_machine fus_typical_machine(void)
{
#define AS_INITIALISER(name, field, typical, ...) .field = (typical),
    fus_machine machine = {FUS_MACHINE_FIGURES(AS_INITIALISER)};
#undef AS_INITIALISER
    machine.cache_bytes[FUS_L1] = 32 << 10;
    machine.cache_bytes[FUS_L2] = 512 << 10;
    return machine;
}

fus_machine fus_default_machine(void)
{
    fus_machine machine = fus_typical_machine();
    double *bytes = machine.cache_bytes;
    bytes[FUS_L1] = cache_bytes(_SC_LEVEL1_DCACHE_SIZE, bytes[FUS_L1]);
    bytes[FUS_L2] = cache_bytes(_SC_LEVEL2_CACHE_SIZE, bytes[FUS_L2]);
    /* A large L3 is shared with other work, and often split among groups of cores. */
    bytes[FUS_L3] = fmin(bytes[FUS_L3], cache_bytes(_SC_LEVEL3_CACHE_SIZE, INFINITY));
    return machine;
}

double fus_bandwidth(const fus_machine *machine, fus_level level, int lanes, int threads)
{
    double in_core = machine->load_time / lanes / sizeof(float);
    double queue = level == FUS_MEMORY ? machine->shared_time * threads : 0;
    return threads / fmax(in_core, hypot(machine->read_time[level], queue));
}
