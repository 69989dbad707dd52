// Highway turns its assertions on under a sanitizer, and they call this.

#include <cstdio>
#include <cstdlib>

#include "hwy/base.h"

namespace hwy {

// NOLINTNEXTLINE(modernize-avoid-variadic-functions)
void Abort(const char* file, int line, const char* format, ...) {
  std::fprintf(stderr, "%s:%d: %s\n", file, line, format);
  std::abort();
}

}  // namespace hwy
