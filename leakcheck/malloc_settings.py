"""The settings of glibc's malloc that cure fragmentation, for advice and for trying them."""

# Blocks that are mapped one by one leave no holes. One arena lets threads reuse each other's.
REMEDIES = {"MALLOC_MMAP_THRESHOLD_": "16384", "MALLOC_ARENA_MAX": "1"}
# One arena is worth a trial, but did nothing for the pipeline of benchmarks/fragmentation.py.
ADVICE = (
    "preload tcmalloc or jemalloc, or set "
    f"MALLOC_MMAP_THRESHOLD_={REMEDIES['MALLOC_MMAP_THRESHOLD_']} before Python starts"
)
