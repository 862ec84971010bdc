// The seam between cuda.cpp and the kernels. It keeps PyTorch's headers away from nvcc, which would parse them
// once per architecture.
#pragma once

#include <algorithm>

#include "job.h"

struct CUstream_st;

namespace mvcn::cuda {

// Beyond these, a block takes several rows in turn.
struct GridLimits {
  int64_t blocks = 1 << 20;
  // Every block of the second launch adds up one value from each block of the first, which must thus be few.
  int64_t partial_sums = 2048;
};

template <typename T>
int64_t partial_sum_count(const Job<T>& job, GridLimits limits = {}) {
  return job.scaled.count > 0 ? std::min(job.kept.count, limits.partial_sums) : 0;
}

// `partial_sums` is device memory for partial_sum_count(job) values, or null if that is zero.
template <typename T>
void launch(const Job<T>& job, Acc<T>* partial_sums, CUstream_st* stream);

}  // namespace mvcn::cuda
