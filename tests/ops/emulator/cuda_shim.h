// Just enough of CUDA to run csrc/cuda_kernels.cuh on a CPU, with a real thread for each CUDA thread.
// Blocks take turns, so a race between two blocks cannot show here.
#pragma once

#include <barrier>
#include <cstring>
#include <deque>
#include <thread>
#include <vector>

#define __global__
#define __device__
#define __launch_bounds__(threads)
#define __shared__ static

struct alignas(16) uint4 {
  unsigned x, y, z, w;
};

struct Dimension {
  unsigned x;
};

inline thread_local Dimension threadIdx, blockIdx, blockDim, gridDim;

namespace shim {

struct Warp {
  std::barrier<> barrier{32};
  double lanes[2][32];  // alternating halves need only one barrier for each shuffle
};

inline thread_local std::barrier<>* block_barrier;
inline thread_local Warp* warp;
inline thread_local unsigned shuffles;

template <typename Body>
void launch(unsigned blocks, unsigned threads, Body body) {
  if (blocks == 0 || threads == 0 || threads > 1024 || threads % 32 != 0) {
    std::terminate();
  }
  std::barrier<> barrier(threads);
  std::deque<Warp> warps(threads / 32);
  std::vector<std::jthread> pool;
  for (unsigned thread = 0; thread < threads; ++thread) {
    pool.emplace_back([&, thread] {
      threadIdx = {thread};
      blockDim = {threads};
      gridDim = {blocks};
      block_barrier = &barrier;
      warp = &warps[thread / 32];
      for (blockIdx.x = 0; blockIdx.x < blocks; ++blockIdx.x) {
        body();
        barrier.arrive_and_wait();
      }
    });
  }
}

}  // namespace shim

inline void __syncthreads() {
  shim::block_barrier->arrive_and_wait();
}

template <typename T>
T __shfl_xor_sync(unsigned /*mask*/, T value, int distance) {
  double* lanes = shim::warp->lanes[shim::shuffles++ % 2];
  lanes[threadIdx.x % 32] = value;
  shim::warp->barrier.arrive_and_wait();
  return T(lanes[(threadIdx.x % 32) ^ distance]);
}
