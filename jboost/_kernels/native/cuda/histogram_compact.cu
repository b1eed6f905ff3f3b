// Sums the histograms of dense tables on a GPU that has only 64 KiB of shared memory, 128 bins at a time.
constexpr int kWindow = 128;
#include "shares.cuh"

KERNEL(1024, 1) histogram_compact_1(const Histogram call) { sum_share<u8>(call); }
KERNEL(1024, 1) histogram_compact_2(const Histogram call) { sum_share<u16>(call); }
