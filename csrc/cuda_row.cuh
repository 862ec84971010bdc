// A row held in the registers of one block, and sums over a block.
#pragma once

#include "job.h"

namespace mvcn::cuda {

constexpr int kWarpSize = 32;
constexpr int kMaxThreads = 1024;

template <typename A>
__device__ Sums<A> warp_sum(Sums<A> sums) {
  for (int distance = kWarpSize / 2; distance > 0; distance /= 2) {
    sums.linear += __shfl_xor_sync(0xffffffff, sums.linear, distance);
    sums.square += __shfl_xor_sync(0xffffffff, sums.square, distance);
  }
  return sums;
}

// Gives every thread the same bits, from a fixed order of additions.
template <typename A>
__device__ Sums<A> block_sum(Sums<A> sums) {
  __shared__ A linear[kMaxThreads / kWarpSize];
  __shared__ A square[kMaxThreads / kWarpSize];
  sums = warp_sum(sums);
  __syncthreads();  // the previous call has been read
  if (threadIdx.x % kWarpSize == 0) {
    linear[threadIdx.x / kWarpSize] = sums.linear;
    square[threadIdx.x / kWarpSize] = sums.square;
  }
  __syncthreads();  // every warp has written
  Sums<A> total;
#pragma unroll 1
  for (unsigned warp = 0; warp < blockDim.x / kWarpSize; ++warp) {
    total.linear += linear[warp];
    total.square += square[warp];
  }
  return total;
}

// One thread's share of a row. A dense row is cut into aligned 128-bit packs, and the few values before and after
// them (its edges) go to one thread each. In a strided row a pack is one value.
template <typename T, bool kDense>
class RowShare {
 public:
  using A = Acc<T>;
  static constexpr int kPackSize = kDense ? 16 / sizeof(T) : 1;
  // Packs per thread that stay in registers: with kMaxThreads, at least 8,192 values. Any more are read again.
  static constexpr int kHeld = kDense ? 4 : 8;

  __device__ RowShare(const Rows<T>& rows, int64_t row) : stride_(kDense ? 1 : rows.column_stride) {
    T* start = rows.weight + row * rows.row_stride;
    const int to_aligned = (0 - reinterpret_cast<uintptr_t>(start)) % sizeof(Pack) / sizeof(T);
    const int leading = to_aligned < rows.width ? to_aligned : rows.width;
    packs_ = reinterpret_cast<Bits*>(start + leading);
    pack_count_ = uint64_t(rows.width - leading) / kPackSize;
    first_ = A(*start);

    const int64_t edge = int(threadIdx.x) < leading ? threadIdx.x : threadIdx.x + pack_count_ * kPackSize;
    if (kDense && edge < rows.width) {
      edge_ = start + edge;
      edge_value_ = A(*edge_);
    }
#pragma unroll
    for (int slot = 0; slot < kHeld; ++slot) {
      if (index(slot) < pack_count_) {
        held_[slot] = packs_[index(slot) * stride_];
      }
    }
  }

  // Every thread of the block must call this. Its barriers also keep writes behind all reads of the first value.
  __device__ Moments<A> moments(int64_t width) const {
    return measure(first_, width, [&](A shift) {
      Sums<A> sums;
      if (edge_) {
        sums.add(edge_value_ - shift);
      }
      for_each_pack([&](Pack pack, int64_t) {
#pragma unroll
        for (int i = 0; i < kPackSize; ++i) {
          sums.add(A(pack.values[i]) - shift);
        }
      });
      return block_sum(sums);
    });
  }

  __device__ void write(const Update<A>& update) const {
    const auto updated = [&](A value) {
      update.apply(value);
      return T(value);
    };
    if (edge_) {
      *edge_ = updated(edge_value_);
    }
    for_each_pack([&](Pack pack, int64_t at) {
#pragma unroll
      for (int i = 0; i < kPackSize; ++i) {
        pack.values[i] = updated(A(pack.values[i]));
      }
      packs_[at * stride_] = bit_cast<Bits>(pack);
    });
  }

 private:
  struct Pack {
    T values[kPackSize];
  };
  // Packs move as uint4, since nvcc splits the accesses of a struct of 16-bit values.
  using Bits = std::conditional_t<kDense, uint4, T>;

  template <typename To, typename From>
  __device__ static To bit_cast(const From& from) {
    To to;
    memcpy(&to, &from, sizeof(To));
    return to;
  }

  __device__ static unsigned index(int slot) { return slot * blockDim.x + threadIdx.x; }

  template <typename Visit>
  __device__ void for_each_pack(Visit visit) const {
#pragma unroll
    for (int slot = 0; slot < kHeld; ++slot) {
      if (index(slot) < pack_count_) {
        visit(bit_cast<Pack>(held_[slot]), index(slot));
      }
    }
#pragma unroll 1
    for (int64_t at = index(kHeld); at < pack_count_; at += blockDim.x) {
      const Bits bits = packs_[at * stride_];
      visit(bit_cast<Pack>(bits), at);
    }
  }

  int64_t stride_;
  Bits* packs_;
  int64_t pack_count_;
  Bits held_[kHeld];
  A first_;
  T* edge_ = nullptr;
  A edge_value_ = 0;
};

}  // namespace mvcn::cuda
