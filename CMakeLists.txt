cmake_minimum_required(VERSION 3.19)
project(jboost LANGUAGES CXX)

find_package(Python REQUIRED COMPONENTS Interpreter)
find_package(Threads REQUIRED)
execute_process(
  COMMAND "${Python_EXECUTABLE}" -c "import importlib.util as u; print(u.find_spec('jaxlib').submodule_search_locations[0])"
  OUTPUT_VARIABLE JAXLIB OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)

file(GLOB SOURCES CONFIGURE_DEPENDS jboost/_kernels/native/*.cc jboost/_kernels/native/cpu/*.cc)
add_library(jboost MODULE ${SOURCES})
target_compile_features(jboost PRIVATE cxx_std_17)
target_include_directories(jboost SYSTEM PRIVATE "${JAXLIB}/include")
target_link_libraries(jboost PRIVATE Threads::Threads)
# A fused multiply-add would round gains differently from the reference. The other two flags change no result; they
# let loops over floats vectorise.
target_compile_options(jboost PRIVATE -O3 -ffp-contract=off -fno-math-errno -fno-trapping-math)
# Jamming two turns of the outer loop of pass_crown leaves its inner loop scalar.
target_compile_options(jboost PRIVATE $<$<CXX_COMPILER_ID:GNU>:-fno-loop-unroll-and-jam>)
set_target_properties(jboost PROPERTIES CXX_VISIBILITY_PRESET hidden PREFIX lib SUFFIX .so)
install(TARGETS jboost LIBRARY DESTINATION jboost/_kernels)
