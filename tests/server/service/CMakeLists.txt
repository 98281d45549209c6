hg_test(server_meters SOURCES meters_test.c LINKS hg_server)

add_library(hg_test_service STATIC rig.c sharing_rig.c text_rig.c)
target_link_libraries(hg_test_service PUBLIC hg_server hg_test_support hg_test_client)

hg_test(server_scheduler SOURCES scheduler_test.c LINKS hg_test_service)
hg_test(server_shares SOURCES shares_test.c LINKS hg_server)
hg_test(server_fairness SOURCES fairness_test.c LINKS hg_test_service)
hg_test(server_yielding SOURCES yielding_test.c LINKS hg_test_service hg_test_recording)
hg_test(server_text SOURCES text_test.c LINKS hg_test_service)
hg_test(server_verification SOURCES verification_test.c LINKS hg_test_service)
hg_cuda_test(server_cuda_faults SOURCES cuda_test.c LINKS hg_test_service cuda_standin)
if(HELMGEMM_HAS_STANDIN)
    set_tests_properties(server_cuda_faults PROPERTIES COST 1) # it is long, so it must not start last
endif()
