"""The settings of glibc's malloc that cure fragmentation, for advice and for trying them."""

# Blocks that are mapped one by one leave no holes. One arena lets threads reuse each other's.
REMEDIES = {"MALLOC_MMAP_THRESHOLD_": "16384", "MALLOC_ARENA_MAX": "1"}
ADVICE = (
    f"set {' or '.join(map('='.join, REMEDIES.items()))} before Python starts, "
    "or preload tcmalloc or jemalloc"
)
