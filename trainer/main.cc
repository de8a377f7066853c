#include <dlfcn.h>

#include <cstdio>
#include <cstdlib>

/// The trainer proper is a module, so that this runs before LibTorch's OpenMP reads its settings.
int main(int argc, char** argv) {
  // By default an idle thread spins for milliseconds. Whenever it shares a core with the thread
  // that it waits for, as beside a loader or any other program, each operator then takes a time
  // slice.
  if (std::getenv("OMP_WAIT_POLICY") == nullptr) ::setenv("GOMP_SPINCOUNT", "1000", 0);

  void* module = ::dlopen("libckpt-train.so", RTLD_LAZY | RTLD_GLOBAL);
  if (module == nullptr) {
    std::fprintf(stderr, "ckpt-train: %s\n  if PyTorch has changed or moved, build ckpt again\n",
                 ::dlerror());
    return 2;
  }
  return reinterpret_cast<int (*)(int, char**)>(::dlsym(module, "ckpt_train_main"))(argc, argv);
}
