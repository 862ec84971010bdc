// The CPU op: picks an instruction set at run time, and shares the rows of a large head among threads.
#include <torch/csrc/stable/ops.h>

#include <algorithm>
#include <cstdlib>
#include <numeric>
#include <string_view>
#include <vector>

#include "binding.h"
#include "cpu_kernels.h"

namespace mvcn::cpu {
namespace {

// Waking a thread for fewer values than this costs more than it saves.
constexpr int64_t kValuesPerThread = 1 << 16;

enum class InstructionSet { Default, Avx2, Avx512 };

// The best that this processor has, capped by the variable that caps PyTorch's own kernels.
InstructionSet detect_instruction_set() {
#ifdef MVCN_X86_DISPATCH
  const char* variable = std::getenv("ATEN_CPU_CAPABILITY");
  const std::string_view cap = variable ? variable : "";
  __builtin_cpu_init();
  if (cap != "default" && __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) {
    const bool avx512 = __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512vl");
    return avx512 && cap != "avx2" ? InstructionSet::Avx512 : InstructionSet::Avx2;
  }
#endif
  return InstructionSet::Default;
}

const InstructionSet kInstructionSet = detect_instruction_set();

#ifdef MVCN_X86_DISPATCH
// `flatten` inlines the whole kernel, which is thereby compiled for the target, and nothing else is.
template <typename T>
__attribute__((target("avx2,fma,f16c"), flatten)) void process_avx2(
    const Rows<T>& rows, Acc<T> target, Acc<T>* spreads) {
  process<32>(rows, target, spreads);
}

template <typename T>
__attribute__((target("avx512f,avx512bw,avx512vl,fma,f16c"), flatten)) void process_avx512(
    const Rows<T>& rows, Acc<T> target, Acc<T>* spreads) {
  process<64>(rows, target, spreads);
}
#endif

template <typename T>
auto best_kernel() {
#ifdef MVCN_X86_DISPATCH
  if (kInstructionSet != InstructionSet::Default) {
    return kInstructionSet == InstructionSet::Avx512 ? process_avx512<T> : process_avx2<T>;
  }
#endif
  return process<16, T>;
}

template <typename T>
void process_in_parallel(const Rows<T>& rows, Acc<T> target, Acc<T>* spreads) {
  const auto kernel = best_kernel<T>();
  const int64_t grain = std::max<int64_t>(1, kValuesPerThread / rows.width);
  if (rows.count <= grain) {
    return kernel(rows, target, spreads);
  }
  torch::stable::parallel_for(0, rows.count, grain, [&](int64_t begin, int64_t end) {
    kernel(rows.slice(begin, end), target, spreads ? spreads + begin : nullptr);
  });
}

struct Backend {
  template <typename T>
  static void run(const Job<T>& job, const Tensor& /*weight*/) {
    if (job.scaled.count == 0) {
      return process_in_parallel<T>(job.kept, 0, nullptr);
    }
    // Summed in row order afterwards, so that the result does not depend on the number of threads.
    std::vector<Acc<T>> spreads(job.kept.count);
    process_in_parallel<T>(job.kept, 0, spreads.data());
    const double target = std::accumulate(spreads.begin(), spreads.end(), 0.0) / spreads.size();
    process_in_parallel<T>(job.scaled, target, nullptr);
  }
};

}  // namespace

STABLE_TORCH_LIBRARY_IMPL(mvcn_fast, CPU, library) {
  Ops<Backend>::register_in(library);
}

extern "C" C10_EXPORT const char* mvcn_instruction_set() {
  constexpr const char* kNames[] = {"default", "avx2", "avx512"};
  return kNames[static_cast<int>(kInstructionSet)];
}

}  // namespace mvcn::cpu
