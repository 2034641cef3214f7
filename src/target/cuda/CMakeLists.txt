file(GLOB sources CONFIGURE_DEPENDS *.c runtime/*.c)
target_sources(fusile_core PRIVATE ${sources})

set(parts types arithmetic cast memory team panel product stand_in fault)
list(TRANSFORM parts REPLACE ".+" ${CMAKE_CURRENT_SOURCE_DIR}/kernels/\\0.cuh)
read_files(prelude ${parts})
embed_text(cuda_prelude.inc "${prelude}")
