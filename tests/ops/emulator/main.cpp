// Reads requests from stdin, each followed by its weight and bias buffers, runs the CUDA kernels on them, and
// writes the buffers to stdout. Every buffer has its exact size, so that the address sanitizer sees any overrun.
#include <cstdio>

#include "cuda_shim.h"  // must come before the kernels

#include "cuda_kernels.cuh"

struct Request {
  int64_t dtype, center, rescale, has_bias, n_base, rows, width;
  int64_t offset, row_stride, column_stride, bias_stride;
  int64_t weight_size, bias_size;
};

// Few enough blocks that small cases also send a block through several rows.
constexpr mvcn::cuda::GridLimits kLimits{.blocks = 3, .partial_sums = 2};

template <typename T>
std::vector<T> read(int64_t size) {
  std::vector<T> buffer(size);
  if (std::fread(buffer.data(), sizeof(T), size, stdin) != buffer.size()) {
    std::terminate();
  }
  return buffer;
}

template <typename T>
void serve(const Request& request) {
  auto weight = read<T>(request.weight_size);
  auto bias = read<T>(request.bias_size);
  const mvcn::Rows<T> head{
      weight.data() + request.offset,
      request.has_bias ? bias.data() : nullptr,
      request.rows,
      request.width,
      request.row_stride,
      request.column_stride,
      request.bias_stride,
  };
  const auto job = mvcn::plan(head, request.n_base, request.center, mvcn::Rescale(request.rescale));
  if (job.kept.count > 0) {
    std::vector<mvcn::Acc<T>> partial_sums(mvcn::cuda::partial_sum_count(job, kLimits), NAN);
    const auto launch = [](auto kernel, unsigned blocks, unsigned threads, auto... arguments) {
      shim::launch(blocks, threads, [&] { kernel(arguments...); });
    };
    mvcn::cuda::run(job, partial_sums.empty() ? nullptr : partial_sums.data(), launch, kLimits);
  }
  std::fwrite(weight.data(), sizeof(T), weight.size(), stdout);
  std::fwrite(bias.data(), sizeof(T), bias.size(), stdout);
}

template <typename... T>
constexpr void (*kServers[])(const Request&) = {serve<T>...};

int main() {
  for (Request request; std::fread(&request, sizeof(request), 1, stdin) == 1;) {
    kServers<DTYPES>[request.dtype](request);  // the compiler's command line defines DTYPES
  }
}
