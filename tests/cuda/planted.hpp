/* What the tests of the stand-in itself share. */
#ifndef TESTS_PLANTED_HPP
#define TESTS_PLANTED_HPP

#include "cuda/sim/kernels.hpp"
#include "support/rows.h"

#include <cmath>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <sys/wait.h>
#include <unistd.h>

constexpr int COUNT = 64;
inline cudaStream_t stream;

inline float *on_device(int count) {
    void *memory = nullptr;
    if (!stream)
        cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking);
    ck_assert_int_eq(cudaMalloc(&memory, count * sizeof(float)), cudaSuccess);
    return (float *)memory;
}

template <class... Parameters, class... Arguments>
void launch_blocks(unsigned blocks, void (*kernel)(Parameters...), const Arguments &...arguments) {
    cudaLaunchConfig_t config = {dim3(blocks), dim3(COUNT), 0, stream};
    ck_assert_int_eq(cudaLaunchKernelEx(&config, kernel, arguments...), cudaSuccess);
}

inline float first_of(const float *memory) {
    float value = 0;
    cudaMemcpyAsync(&value, memory, sizeof value, cudaMemcpyDeviceToHost, stream);
    ck_assert_int_eq(cudaStreamSynchronize(stream), cudaSuccess);
    return value;
}

/* The mistake must end a process with this signal, and with `message`. */
template <class F> void expect_death(F mistake, int signal, const char *message) {
    FILE *errors = tmpfile();
    pid_t child = fork();
    if (child == 0) {
        dup2(fileno(errors), STDERR_FILENO);
        mistake();
        _exit(0);
    }
    int status = 0;
    char text[256] = "";
    waitpid(child, &status, 0);
    ck_assert_int_ge(pread(fileno(errors), text, sizeof text - 1, 0), 0);
    fclose(errors);
    ck_assert_msg(WIFSIGNALED(status) && WTERMSIG(status) == signal && strstr(text, message),
                  "status %d: %s", status, text);
}

#endif
