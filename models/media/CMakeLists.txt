hg_library(hg_media LINKS hg_base)

# A module, since FFmpeg's libraries take long to load and most servers never need them.
pkg_check_modules(ffmpeg IMPORTED_TARGET GLOBAL libavformat>=59.24 libavcodec libavutil libswresample libswscale)
if(NOT ffmpeg_FOUND)
    message(STATUS "The media module is not built: it needs the libraries of FFmpeg 5.1 or later")
    return()
endif()
file(GLOB sources CONFIGURE_DEPENDS ffmpeg/*.c)
add_library(helmgemm_media MODULE ${sources})
target_link_libraries(helmgemm_media PRIVATE hg_digest hg_base PkgConfig::ffmpeg)
set_target_properties(helmgemm_media PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR})
add_dependencies(hg_media helmgemm_media)
