//! Tunes glibc's allocator to keep the agent's memory small.

/// Makes all threads share one heap, and returns large buffers to the kernel as soon as they are
/// freed. By default glibc keeps a heap for each thread, and each stays as large as it ever was.
pub fn share_heap() {
    #[cfg(target_env = "gnu")]
    {
        use nix::libc::{M_ARENA_MAX, M_MMAP_THRESHOLD, mallopt};

        for (setting, value) in [(M_ARENA_MAX, 1), (M_MMAP_THRESHOLD, 128 << 10)] {
            // SAFETY: `mallopt` takes two integers and no pointer, and locks the heap itself.
            unsafe { mallopt(setting, value) };
        }
    }
}
