// Builds each OpenCL program that is named on the command line, for the first GPU.
//
// It prints "program" and the file's name before each, so that what the driver prints can be told apart. It stops at
// the first that does not build.

#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

// The few declarations that it needs of OpenCL's headers.
enum { CL_DEVICE_TYPE_GPU = 4, CL_PROGRAM_BUILD_LOG = 0x1183 };
typedef void *Handle;
int clGetPlatformIDs(unsigned room, Handle *platforms, unsigned *count);
int clGetDeviceIDs(Handle platform, uint64_t type, unsigned room, Handle *devices, unsigned *count);
Handle clCreateContext(void *properties, unsigned count, Handle *devices, void *callback, void *data, int *error);
Handle clCreateProgramWithSource(Handle context, unsigned count, char **texts, size_t *lengths, int *error);
int clBuildProgram(Handle program, unsigned count, Handle *devices, const char *options, void *callback, void *data);
int clGetProgramBuildInfo(Handle program, Handle device, unsigned name, size_t room, void *value, size_t *size);

// `_Exit` skips the driver's shutdown, for which the stand-in device is not made.
static void fail(const char *message) {
    fprintf(stderr, "%s\n", message);
    _Exit(EXIT_FAILURE);
}

int main(int argc, char **argv) {
    Handle platform, device;
    if (clGetPlatformIDs(1, &platform, NULL) || clGetDeviceIDs(platform, CL_DEVICE_TYPE_GPU, 1, &device, NULL))
        fail("the driver has no GPU");
    Handle context = clCreateContext(NULL, 1, &device, NULL, NULL, NULL);
    for (int i = 1; i < argc; i++) {
        fprintf(stderr, "program %s\n", argv[i]);
        char *text = NULL;
        size_t room = 0;
        FILE *file = fopen(argv[i], "r");
        if (!file || getdelim(&text, &room, '\0', file) < 0) fail("it cannot be read");
        fclose(file);
        Handle program = clCreateProgramWithSource(context, 1, &text, NULL, NULL);
        free(text);
        if (clBuildProgram(program, 1, &device, "-cl-std=CL1.2 -w", NULL, NULL)) {
            static char log[1 << 16] = "it does not build";
            clGetProgramBuildInfo(program, device, CL_PROGRAM_BUILD_LOG, sizeof log, log, NULL);
            fail(log);
        }
    }
    _Exit(EXIT_SUCCESS);
}
