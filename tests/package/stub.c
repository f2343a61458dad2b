/* Stands for NVIDIA's driver and for the CUDA plug-in, to show where a program looks for that. */
void *loft_cuda_open(const void *host, int ordinal, int device, const char **why);

void *loft_cuda_open(const void *host, int ordinal, int device, const char **why) {
    (void)host, (void)ordinal, (void)device;
    *why = "the stub was found";
    return 0;
}
