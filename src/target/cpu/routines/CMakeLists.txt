# Compiles the routines for one instruction set. Generated code gets the same flags, and isa.c
# checks that the host has what they allow.
function(add_isa name)
  set(flags ${ARGN} -fno-math-errno)
  string(MAKE_C_IDENTIFIER ${name} suffix)
  list(JOIN flags "\",\"" quoted_flags)
  file(GLOB sources CONFIGURE_DEPENDS *.c)
  set(interpreter ${suffix})
  if(name STREQUAL avx512-emulated) # Its own would be large, and give the same bits.
    set(interpreter avx2)
  else()
    list(APPEND sources ../interpreter/fold.c ../interpreter/loops.c ../interpreter/run.c)
  endif()
  add_library(routines_${suffix} OBJECT ${sources})
  target_include_directories(routines_${suffix} PRIVATE
                             $<TARGET_PROPERTY:fusile_core,INCLUDE_DIRECTORIES>)
  target_compile_options(routines_${suffix} PRIVATE ${flags})
  target_compile_definitions(routines_${suffix} PRIVATE FUS_ISA_NAME="${name}"
                             FUS_ISA_SUFFIX=${suffix} FUS_ISA_FLAGS="${quoted_flags}"
                             FUS_INTERPRETER=fus_interpreter_${interpreter})
  target_sources(fusile_core PRIVATE $<TARGET_OBJECTS:routines_${suffix}>)
endfunction()

# A wide load of fields that were just stored one by one has to wait for them.
set_source_files_properties(../interpreter/run.c PROPERTIES COMPILE_OPTIONS -fno-tree-slp-vectorize)

# Hundreds of small loops, which nothing unwinds through.
set_source_files_properties(../interpreter/loops.c PROPERTIES COMPILE_OPTIONS
                            "-fno-asynchronous-unwind-tables;-falign-functions=1")

add_isa(generic)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  set(avx2 -mavx2 -mfma -mf16c)
  add_isa(avx2 -DFUS_ISA_AVX2 ${avx2})
  add_isa(avx512 -DFUS_ISA_AVX512 ${avx2} -mavx512f -mavx512bw -mavx512dq -mavx512vl)
  if(FUSILE_TESTS)
    add_isa(avx512-emulated -DFUS_ISA_AVX512 -DFUS_EMULATE ${avx2} -Wno-psabi)
    target_compile_definitions(fusile_core PRIVATE FUS_WITH_EMULATION)
  endif()
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64")
  add_isa(neon -DFUS_ISA_NEON)
endif()

file(GLOB plain_sources CONFIGURE_DEPENDS plain/*.c)
target_sources(fusile_core PRIVATE ${plain_sources})

target_link_libraries(fusile_core PUBLIC ${SLEEF_LIBRARY})

# prelude.inc lists the bytes of the headers in kernels/order.txt, for fus_kernel_prelude.
set(kernels ${CMAKE_CURRENT_SOURCE_DIR}/../kernels)
file(STRINGS ${kernels}/order.txt headers)
list(TRANSFORM headers PREPEND ${kernels}/)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${kernels}/order.txt)
read_files(prelude ${headers})
embed_text(prelude.inc "#define FUS_EMBEDDED\n${prelude}")
