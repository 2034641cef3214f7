#include "tile/machine.h"

#include <unistd.h>

static double cache_bytes(int name, double typical)
{
    long bytes = sysconf(name);
    return bytes > 0 ? (double)bytes : typical;
}

fus_machine fus_default_machine(void)
{
    return (fus_machine){
        .cache_bytes = {cache_bytes(_SC_LEVEL1_DCACHE_SIZE, 32 << 10),
                        cache_bytes(_SC_LEVEL2_CACHE_SIZE, 512 << 10), 16 << 20},
        .load_time = {0.005, 0.011, 0.017, 0.06},
        .store_time = {0.01, 0.013, 0.022, 0.1},
        .stream_time = 0.045,
        .simple_time = 0.11,
        .multiply_time = 0.17,
        .call_time = 12,
        .row_time = 2,
        .kernel_time = 50,
        .wake_time = 1500,
    };
}
