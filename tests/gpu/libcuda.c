/* Enough of NVIDIA's driver for Triton to load and launch a program. Nothing is run: the last
   launch is kept for a test to read. SHARED_LIMIT is the card's shared memory, in bytes. */
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

struct config { unsigned grid[3], block[3], shared; void *stream; };
struct config last_config;
uint64_t last_pointers[2];

int cuInit(unsigned flags) { return 0; }
int cuDeviceGetCount(int *count) { *count = 1; return 0; }
int cuDeviceGet(int *device, int number) { *device = number; return 0; }
int cuCtxGetCurrent(void **context) { *context = &last_config; return 0; }
int cuCtxGetDevice(int *device) { *device = 0; return 0; }
int cuDriverGetVersion(int *version) { *version = 13000; return 0; }
int cuGetErrorString(int code, const char **text) { *text = "stub"; return 0; }

int cuDeviceGetAttribute(int *value, int attribute, int device) {
    *value = attribute == 97 ? atoi(getenv("SHARED_LIMIT")) : 1024;
    return 0;
}

int cuFuncGetAttribute(int *value, int attribute, void *function) {
    *value = attribute == 0 ? 1024 : 0; /* 0 is the most threads that a block may have */
    return 0;
}

int cuPointerGetAttribute(uint64_t *value, int attribute, uint64_t pointer) {
    *value = pointer;
    return 0;
}

int cuLaunchKernelEx(const struct config *config, void *function, void **arguments, void **extra) {
    last_config = *config;
    for (int i = 0; i < 2; i++) memcpy(last_pointers + i, arguments[i], 8);
    return 0;
}

#define HANDLE(name) int name(void **handle) { *handle = &last_config; return 0; }
HANDLE(cuModuleLoadData) HANDLE(cuModuleGetFunction) HANDLE(cuDevicePrimaryCtxRetain)

#define ACCEPT(name) int name() { return 0; }
ACCEPT(cuCtxSetCurrent) ACCEPT(cuCtxGetLimit) ACCEPT(cuCtxSetLimit) ACCEPT(cuModuleUnload)
ACCEPT(cuFuncSetAttribute) ACCEPT(cuFuncSetCacheConfig) ACCEPT(cuStreamIsCapturing)
ACCEPT(cuPointerGetAttributes)
