"""What compiled loops stand on: the kernel decorator and its cache, atomics, libc and a record queue."""
