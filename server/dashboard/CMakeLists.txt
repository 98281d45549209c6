# Embeds the page's files, and the system's Chart.js with its licence, in the program.
find_file(CHART_JS chart.min.js PATHS /usr/share/javascript/chart.js REQUIRED)
find_file(CHART_JS_LICENSE copyright PATHS /usr/share/doc/libjs-chart.js NO_DEFAULT_PATH REQUIRED)
file(GLOB paths CONFIGURE_DEPENDS page/*)
list(TRANSFORM paths REPLACE ".*/" "" OUTPUT_VARIABLE names)
list(APPEND paths ${CHART_JS} ${CHART_JS_LICENSE})
list(APPEND names chart.min.js chart-license.txt)

foreach(name path IN ZIP_LISTS names paths)
    string(MAKE_C_IDENTIFIER hg_file_${name} symbol)
    string(APPEND embeddings "HG_EMBED(${symbol}, \"${path}\");\n")
    string(APPEND entries "    {\"${name}\", ${symbol}, ${symbol}_end},\n")
endforeach()
configure_file(files.c.in files.c @ONLY)
set_source_files_properties(${CMAKE_CURRENT_BINARY_DIR}/files.c PROPERTIES OBJECT_DEPENDS "${paths}")

hg_library(hg_dashboard LINKS hg_http)
target_sources(hg_dashboard PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/files.c)
