# This builds the library `npucore`, the program `npucore-run`, and the library `npucore_jni`.
# An application adds this folder with add_subdirectory, and links to `npucore`.
cmake_minimum_required(VERSION 3.18)
project(npucore LANGUAGES CXX)

if(NOT CMAKE_BUILD_TYPE AND CMAKE_SOURCE_DIR STREQUAL PROJECT_SOURCE_DIR)
  set(CMAKE_BUILD_TYPE Release)
endif()
set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_BUILD_RPATH_USE_ORIGIN ON) # The built files can be copied to a board together.
if(MINGW)
  set(CMAKE_SHARED_LIBRARY_PREFIX_CXX "") # Java looks for npucore.dll.
  add_link_options(-static) # Windows does not have MinGW's own libraries.
endif()
if(MSVC)
  add_compile_options(/W4 /utf-8)
else()
  add_compile_options(-Wall -Wextra)
endif()

include(cmake/dependencies.cmake)

# A shared library exports its C functions, and none of the standard library's templates.
function(npucore_export_only_c target)
  if(UNIX AND NOT APPLE)
    target_link_options(${target} PRIVATE "LINKER:--version-script=${PROJECT_SOURCE_DIR}/src/exports.map")
  endif()
endfunction()

add_library(npucore SHARED
  src/api.cpp src/bindings.cpp src/clock_vote.cpp src/description.cpp src/environment.cpp
  src/files.cpp src/instance.cpp src/model.cpp src/options.cpp src/placement.cpp src/plan.cpp
  src/providers.cpp src/scaler.cpp src/seal.cpp src/session.cpp src/sha256.cpp src/slot.cpp
  src/state.cpp src/state_buffer.cpp src/system.cpp src/taps.cpp)
target_include_directories(npucore PUBLIC include)
target_include_directories(npucore SYSTEM PRIVATE "${ONNXRUNTIME_INCLUDE_DIR}" "${NPUCORE_JSON_DIR}")
target_compile_definitions(npucore PRIVATE NPUCORE_BUILDING)
target_link_libraries(npucore PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
npucore_export_only_c(npucore)
if(ANDROID)
  target_link_libraries(npucore PRIVATE log)
endif()
if(ONNXRUNTIME_LIBRARY AND NOT CMAKE_CROSSCOMPILING)
  set_property(SOURCE src/environment.cpp PROPERTY
    COMPILE_DEFINITIONS "NPUCORE_FOUND_ONNXRUNTIME=\"${ONNXRUNTIME_LIBRARY}\"")
  # A process has one libstdc++, which a program loads first. conda-forge's ONNX Runtime needs the
  # newer one beside it.
  get_filename_component(onnxruntime_folder "${ONNXRUNTIME_LIBRARY}" DIRECTORY)
  if(EXISTS "${onnxruntime_folder}/libstdc++.so.6")
    target_link_options(npucore PUBLIC "LINKER:-rpath,${onnxruntime_folder}")
  endif()
endif()
if(NOT MSVC)
  # Reading JSON is most of the code, and none of the time.
  set_property(SOURCE src/description.cpp src/seal.cpp PROPERTY COMPILE_OPTIONS -Os)
  # A fused multiply-add would round otherwise than npucore does, and so change some pixels.
  set_property(SOURCE src/scaler.cpp src/taps.cpp PROPERTY COMPILE_OPTIONS -ffp-contract=off)
  # GCC does not vectorise the loops that it has jammed together.
  set_property(SOURCE src/scaler.cpp APPEND PROPERTY COMPILE_OPTIONS
    $<$<NOT:$<CONFIG:Debug>>:-O3> $<$<CXX_COMPILER_ID:GNU>:-fno-loop-unroll-and-jam>)
endif()

add_executable(npucore-run tool/arguments.cpp tool/choosing.cpp tool/main.cpp tool/raw_files.cpp)
target_link_libraries(npucore-run PRIVATE npucore)
if(MINGW)
  target_link_options(npucore-run PRIVATE -municode)
endif()

if(ANDROID OR JAVA_INCLUDE_PATH)
  add_library(npucore_jni SHARED java/jni.cpp)
  target_link_libraries(npucore_jni PRIVATE npucore)
  npucore_export_only_c(npucore_jni)
  if(NOT ANDROID)
    target_include_directories(npucore_jni SYSTEM PRIVATE "${JAVA_INCLUDE_PATH}" "${JAVA_INCLUDE_PATH2}")
  endif()
else()
  message(STATUS "No JDK was found, so npucore_jni is not built. Set JAVA_HOME to get it.")
endif()
