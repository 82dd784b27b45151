#pragma once

namespace bitwright {

/// Has the allocator keep freed temporaries. By default glibc hands those of each batch back to the
/// kernel, and faults them in again for the next.
void keep_freed_memory();

}  // namespace bitwright
