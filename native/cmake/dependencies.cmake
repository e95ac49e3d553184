# This finds ONNX Runtime, nlohmann/json, threads and a JDK.

# Only headers are needed, since the library is loaded at run time. They suit every system.
find_path(ONNXRUNTIME_INCLUDE_DIR onnxruntime_c_api.h
  PATH_SUFFIXES headers onnxruntime onnxruntime/core/session NO_CMAKE_FIND_ROOT_PATH)
if(NOT ONNXRUNTIME_INCLUDE_DIR)
  message(FATAL_ERROR "onnxruntime_c_api.h was not found. Set CMAKE_PREFIX_PATH to the folder "
    "that holds the `include` and `lib` of ONNX Runtime 1.24 or later.")
endif()

if(NOT CMAKE_CROSSCOMPILING)
  # Python's wheel has the library only under a name with its version.
  set(versioned_names "")
  foreach(prefix IN LISTS CMAKE_PREFIX_PATH)
    file(GLOB found RELATIVE "${prefix}/lib" "${prefix}/lib/libonnxruntime.so.*")
    list(APPEND versioned_names ${found})
  endforeach()
  if(WIN32)
    # The system's folder may hold an old copy, which Windows itself uses.
    find_file(ONNXRUNTIME_LIBRARY onnxruntime.dll PATH_SUFFIXES lib bin NO_SYSTEM_ENVIRONMENT_PATH)
  else()
    find_library(ONNXRUNTIME_LIBRARY NAMES onnxruntime ${versioned_names} NAMES_PER_DIR)
  endif()
endif()

find_path(NLOHMANN_JSON_INCLUDE_DIR nlohmann/json.hpp PATHS /usr/include NO_CMAKE_FIND_ROOT_PATH)
if(NLOHMANN_JSON_INCLUDE_DIR)
  # A copy keeps this system's other headers away from a cross compiler.
  set(NPUCORE_JSON_DIR "${PROJECT_BINARY_DIR}/json")
  file(COPY "${NLOHMANN_JSON_INCLUDE_DIR}/nlohmann" DESTINATION "${NPUCORE_JSON_DIR}")
else()
  message(STATUS "nlohmann/json is not installed, so it is downloaded. Without a network, install "
    "it (nlohmann-json3-dev on Debian), or add its folder to CMAKE_PREFIX_PATH.")
  include(FetchContent)
  FetchContent_Declare(nlohmann_json
    URL https://github.com/nlohmann/json/releases/download/v3.11.3/json.tar.xz
    URL_HASH SHA256=d6c65aca6b1ed68e7a182f4757257b107ae403032760ed6ef121c9d55e81757d
    SOURCE_SUBDIR include)
  FetchContent_MakeAvailable(nlohmann_json)
  set(NPUCORE_JSON_DIR "${nlohmann_json_SOURCE_DIR}/include")
endif()

find_package(Threads REQUIRED)

if(NOT CMAKE_CROSSCOMPILING)
  find_program(JAVAC javac HINTS ENV JAVA_HOME PATH_SUFFIXES bin)
  if(JAVAC)
    get_filename_component(javac "${JAVAC}" REALPATH)
    get_filename_component(JAVA_HOME "${javac}/../.." ABSOLUTE)
  endif()
  find_package(JNI QUIET)
endif()
