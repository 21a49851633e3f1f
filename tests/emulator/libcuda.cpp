// The stand-in for libcuda.so.1. Callers find every other function through this one, and driver.py has them.
extern "C" {
int (*find_function)(const char* name, void** function, int version, unsigned long long flags, int* status);

int cuGetProcAddress_v2(const char* name, void** function, int version, unsigned long long flags, int* status) {
  return find_function(name, function, version, flags, status);
}
}
