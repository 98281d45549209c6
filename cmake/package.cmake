# What `cmake --install` installs, and the Debian packages that CPack makes of it: one for each component.
include(GNUInstallDirs)

# The program looks for its modules beside its real file, so that is in a folder of its own, and bin/ has a link.
set(private_folder lib/helmgemm)
set(generated ${CMAKE_BINARY_DIR}/package)
file(RELATIVE_PATH link_target /${CMAKE_INSTALL_BINDIR} /${private_folder}/helmgemm)
file(MAKE_DIRECTORY ${generated}/bin)
file(CREATE_LINK ${link_target} ${generated}/bin/helmgemm SYMBOLIC)
install(TARGETS helmgemm DESTINATION ${private_folder} COMPONENT server)
install(FILES ${generated}/bin/helmgemm TYPE BIN COMPONENT server)

add_custom_command(OUTPUT ${generated}/helmgemm.1.gz ${generated}/helmgemm.bash
    COMMAND helmgemm manual > helmgemm.1
    COMMAND gzip --best --no-name --force helmgemm.1
    COMMAND helmgemm completion bash > helmgemm.bash
    WORKING_DIRECTORY ${generated} DEPENDS helmgemm)
add_custom_target(helmgemm_manual ALL DEPENDS ${generated}/helmgemm.1.gz)
install(FILES ${generated}/helmgemm.1.gz DESTINATION ${CMAKE_INSTALL_MANDIR}/man1 COMPONENT server)
install(FILES ${generated}/helmgemm.bash DESTINATION ${CMAKE_INSTALL_DATADIR}/bash-completion/completions
        RENAME helmgemm COMPONENT server)

install(FILES clients/deploy/helmgemm.service DESTINATION lib/systemd/system COMPONENT server)
install(DIRECTORY clients/deploy/ DESTINATION ${CMAKE_INSTALL_DOCDIR}/examples COMPONENT server)
install(DIRECTORY docs/ TYPE DOC COMPONENT server)

# Chart.js and llhttp are compiled into the program.
install(FILES LICENSE TYPE DOC RENAME copyright COMPONENT server)
install(FILES ${CHART_JS_LICENSE} TYPE DOC RENAME copyright.chart.js COMPONENT server)
install(FILES /usr/share/doc/node-llhttp/copyright TYPE DOC RENAME copyright.llhttp COMPONENT server OPTIONAL)
install(FILES LICENSE DESTINATION ${CMAKE_INSTALL_DATAROOTDIR}/doc/helmgemm-clients RENAME copyright COMPONENT clients)

set(CPACK_DEBIAN_SERVER_PACKAGE_NAME helmgemm)
set(CPACK_DEBIAN_SERVER_PACKAGE_DEPENDS "ca-certificates, tzdata")
set(CPACK_DEBIAN_SERVER_PACKAGE_SUGGESTS "helmgemm-media, helmgemm-cuda, helmgemm-fpga, helmgemm-clients")
set(CPACK_DEBIAN_SERVER_DESCRIPTION "The server, with its CPU device.")
set(CPACK_DEBIAN_CLIENTS_DESCRIPTION "hgctl, the C client library and the BLAS drop-in. It does not need the server.")
set(CPACK_DEBIAN_MEDIA_DESCRIPTION "The module that decodes recordings and pictures.")
set(CPACK_DEBIAN_CUDA_DESCRIPTION "The module for NVIDIA's cards. It needs their driver, and cuBLAS 13.")
set(CPACK_DEBIAN_FPGA_DESCRIPTION "The module for FPGA cards under XRT.")

foreach(part media cuda fpga)
    if(TARGET helmgemm_${part})
        string(TOUPPER ${part} name)
        set(CPACK_DEBIAN_${name}_PACKAGE_DEPENDS "helmgemm (= ${PROJECT_VERSION})")
        install(TARGETS helmgemm_${part} DESTINATION ${private_folder} COMPONENT ${part})
        install(FILES LICENSE DESTINATION ${CMAKE_INSTALL_DATAROOTDIR}/doc/helmgemm-${part} RENAME copyright
                COMPONENT ${part})
    endif()
endforeach()
if(TARGET helmgemm_fpga_sim)
    install(TARGETS helmgemm_fpga_sim DESTINATION ${private_folder} COMPONENT fpga)
    install(FILES ${CMAKE_BINARY_DIR}/helmgemm_sim.xclbin DESTINATION ${private_folder} COMPONENT fpga)
endif()

set(CPACK_GENERATOR DEB)
set(CPACK_PACKAGE_CONTACT "The helmgemm authors")
set(CPACK_PACKAGE_DESCRIPTION_SUMMARY "inference server that spends the fewest joules inside an accuracy budget")
set(CPACK_STRIP_FILES ON)
set(CPACK_DEB_COMPONENT_INSTALL ON)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_COMPRESSION_TYPE xz)
set(CPACK_DEBIAN_PACKAGE_SECTION science)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
include(CPack)
