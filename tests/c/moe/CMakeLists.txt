# The benchmarks link this too.
add_library(moe_unfused STATIC unfused.c)
add_for_each_isa(moe_unfused passes.c)
target_link_libraries(moe_unfused PUBLIC fusile_moe_core test_support)

add_executable(test_moe_kernels test_moe_kernels.c)
target_link_libraries(test_moe_kernels PRIVATE moe_unfused)
add_test(NAME test_moe_kernels COMMAND test_moe_kernels)

if(FUSILE_ASCEND)
  add_executable(test_moe_on_ascend test_moe_on_ascend.c)
  target_link_libraries(test_moe_on_ascend PRIVATE fusile_moe_core test_support)
  add_test(NAME test_moe_on_ascend COMMAND test_moe_on_ascend)
endif()

add_executable(test_moe_ranks test_moe_ranks.c)
target_link_libraries(test_moe_ranks PRIVATE fusile_moe test_support)
add_test(NAME test_moe_ranks COMMAND ${MPIEXEC_EXECUTABLE} -n 4 --oversubscribe --allow-run-as-root
         --mca pml ob1 --mca btl self,vader --mca oob_tcp_if_include lo $<TARGET_FILE:test_moe_ranks>)
# A failure on one rank ends them all.
set_tests_properties(test_moe_ranks PROPERTIES PROCESSORS 4 ENVIRONMENT
  "CMOCKA_TEST_ABORT=1;LSAN_OPTIONS=suppressions='${CMAKE_CURRENT_SOURCE_DIR}/leaks.supp'")

add_test(NAME moe_exports COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/../exports.sh $<TARGET_FILE:fusile_moe>
                                  ${PROJECT_SOURCE_DIR}/include/fusile/moe.h)
