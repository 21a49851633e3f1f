// The stand-in for libcuda.so.1. Callers find every other function through this one, and driver.py has them.
extern "C" {
int (*find_function)(const char* name, void** function, int version, unsigned long long flags);

int cuGetProcAddress_v2(const char* name, void** function, int version, unsigned long long flags, int* status) {
  const int result = find_function(name, function, version, flags);
  if (status) *status = *function ? 0 : 1;
  return result;
}
}
