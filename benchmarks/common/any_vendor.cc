// MKL, which computes PyTorch's products, keeps its fastest code for Intel's
// CPUs. Loaded before PyTorch, these answer in place of its checks of the
// vendor, so that it chooses by the instruction set alone.

extern "C" int mkl_serv_intel_cpu_true() { return 1; }
extern "C" int mkl_serv_intel_cpu() { return 1; }
