file(GLOB sources CONFIGURE_DEPENDS
     api/*.c base/*.c explain/*.c fuse/*.c ir/*.c ops/*.c ops/families/*.c
     reference/*.c runtime/*.c target/cpu/*.c tile/*.c)
target_sources(fusile_core PRIVATE ${sources})

add_subdirectory(frontend)
add_subdirectory(target/cpu/routines)
