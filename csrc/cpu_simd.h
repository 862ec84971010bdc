// Loops over one dense row, written once for any vector width.
#pragma once

#include <cstring>

#include "job.h"

#if defined(__x86_64__) && defined(__GNUC__)
#define MVCN_X86_DISPATCH
#include <immintrin.h>
#endif

namespace mvcn::cpu {

constexpr int kUnroll = 4;  // independent vectors hide the latency of an addition
constexpr int kPrefetchBytes = 2048;  // covers the memory's latency without crowding the first-level cache

template <typename A, int kBytes>
struct Simd {
#ifdef __GNUC__
  typedef A Vector __attribute__((vector_size(kBytes)));
  static void prefetch(const void* address) { __builtin_prefetch(address); }
#else
  using Vector = A;
  static void prefetch(const void*) {}
#endif
  static constexpr int kLanes = sizeof(Vector) / sizeof(A);

  static A sum(const Vector& vector) {
    if constexpr (kLanes <= 2) {
      A lanes[2] = {};
      std::memcpy(lanes, &vector, sizeof(vector));
      return lanes[0] + lanes[1];
    } else {
      using Narrower = Simd<A, kBytes / 2>;
      typename Narrower::Vector halves[2];
      std::memcpy(halves, &vector, sizeof(vector));
      return Narrower::sum(halves[0] + halves[1]);
    }
  }

  static A sum(const Vector (&vectors)[kUnroll]) {
    static_assert(kUnroll == 4);
    return sum((vectors[0] + vectors[1]) + (vectors[2] + vectors[3]));
  }

  // Calls visit(column, slot) for each whole vector of a row, and returns the first column that is left over.
  template <typename Visit>
  static int64_t for_each_vector(int64_t width, Visit visit) {
    int64_t column = 0;
    for (; column + kUnroll * kLanes <= width; column += kUnroll * kLanes) {
      for (int slot = 0; slot < kUnroll; ++slot) {
        visit(column + slot * kLanes, slot);
      }
    }
    for (; column + kLanes <= width; column += kLanes) {
      visit(column, 0);
    }
    return column;
  }

  // Calls meanwhile(column, values) with each vector of the row, and with each single value that is left over.
  template <typename Meanwhile>
  static Sums<A> sums_about(A shift, const A* row, int64_t width, Meanwhile meanwhile) {
    Vector linear[kUnroll] = {};
    Vector square[kUnroll] = {};
    int64_t rest = for_each_vector(width, [&](int64_t column, int slot) {
      Vector values;
      std::memcpy(&values, row + column, sizeof(values));
      const Vector deviations = values - shift;
      linear[slot] += deviations;
      square[slot] += deviations * deviations;
      meanwhile(column, values);
    });
    Sums<A> sums{sum(linear), sum(square)};
    for (; rest < width; ++rest) {
      sums.add(row[rest] - shift);
      meanwhile(rest, row[rest]);
    }
    return sums;
  }

  static Sums<A> sums_about(A shift, const A* row, int64_t width) {
    return sums_about(shift, row, width, [](int64_t, const auto&) {});
  }

  template <typename Values>
  static void apply_at(const Update<A>& update, A* address) {
    Values values;
    std::memcpy(&values, address, sizeof(values));
    update.apply(values);
    std::memcpy(address, &values, sizeof(values));
  }

  // This pass leaves the memory bus idle, so it fetches the next row meanwhile.
  template <typename T>
  static void apply(const Update<A> update, A* row, int64_t width, const T* next_row) {
    int64_t rest = for_each_vector(width, [&](int64_t column, int) {
      prefetch(next_row + column);
      apply_at<Vector>(update, row + column);
    });
    for (; rest < width; ++rest) {
      update.apply(row[rest]);
    }
  }

  // Updates `row` and returns the sums of `next_row` about its first value, which keeps loads and stores busy at once.
  static Sums<A> apply_and_sum_next(const Update<A> update, A* row, const A* next_row, int64_t width) {
    return sums_about(next_row[0], next_row, width, [&](int64_t column, const auto& values) {
      // As an integer, since the address may lie past the tensor.
      prefetch(reinterpret_cast<const void*>(reinterpret_cast<uintptr_t>(next_row + column) + kPrefetchBytes));
      apply_at<std::decay_t<decltype(values)>>(update, row + column);
    });
  }

  // Subtracts `mean` from `row` and returns the sum of `next_row`, which keeps loads and stores busy at once.
  static A subtract_and_sum_next(A mean, A* row, const A* next_row, int64_t width) {
    Vector sums[kUnroll] = {};
    int64_t rest = for_each_vector(width, [&](int64_t column, int slot) {
      Vector values, next_values;
      std::memcpy(&values, row + column, sizeof(values));
      std::memcpy(&next_values, next_row + column, sizeof(values));
      values -= mean;
      sums[slot] += next_values;
      std::memcpy(row + column, &values, sizeof(values));
    });
    A total = sum(sums);
    for (; rest < width; ++rest) {
      total += next_row[rest];
      row[rest] -= mean;
    }
    return total;
  }
};

#ifdef MVCN_X86_DISPATCH
// Compilers do not find the float16 instructions themselves. Both return how many values they converted.
__attribute__((target("avx,f16c"))) inline int64_t convert_f16c(const Half* from, float* to, int64_t count) {
  int64_t i = 0;
  for (; i + 8 <= count; i += 8) {
    _mm256_storeu_ps(to + i, _mm256_cvtph_ps(_mm_loadu_si128(reinterpret_cast<const __m128i*>(from + i))));
  }
  return i;
}

__attribute__((target("avx,f16c"))) inline int64_t convert_f16c(const float* from, Half* to, int64_t count) {
  int64_t i = 0;
  for (; i + 8 <= count; i += 8) {
    const __m128i halves = _mm256_cvtps_ph(_mm256_loadu_ps(from + i), _MM_FROUND_TO_NEAREST_INT);
    _mm_storeu_si128(reinterpret_cast<__m128i*>(to + i), halves);
  }
  return i;
}
#endif

template <int kVectorBytes, typename From, typename To>
void convert(const From* from, int64_t from_stride, To* to, int64_t to_stride, int64_t count) {
  int64_t i = 0;
  if (from_stride == 1 && to_stride == 1) {
#ifdef MVCN_X86_DISPATCH
    if constexpr (kVectorBytes >= 32 && (std::is_same_v<From, Half> || std::is_same_v<To, Half>)) {
      i = convert_f16c(from, to, count);
    }
#endif
    for (; i < count; ++i) {
      to[i] = To(from[i]);
    }
  }
  for (; i < count; ++i) {
    to[i * to_stride] = To(from[i * from_stride]);
  }
}

}  // namespace mvcn::cpu
