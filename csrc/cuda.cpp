// The CUDA op: launches the kernels on the tensor's device and its current stream, without waiting for them.
#include <cuda_runtime_api.h>
#include <torch/csrc/stable/accelerator.h>
#include <torch/csrc/stable/ops.h>

#include "binding.h"
#include "cuda_launch.h"

namespace mvcn::cuda {
namespace {

struct Backend {
  template <typename T>
  static void run(const Job<T>& job, const Tensor& weight) {
    const auto device = weight.get_device_index();
    const torch::stable::accelerator::DeviceGuard guard(device);
    void* stream = nullptr;
    TORCH_ERROR_CODE_CHECK(aoti_torch_get_current_cuda_stream(device, &stream));

    // PyTorch's allocator orders reuse by stream and knows about graph capture, so this may be freed at once.
    std::optional<Tensor> partial_sums;
    if (const int64_t count = partial_sum_count(job)) {
      const auto dtype = std::is_same_v<Acc<T>, double> ? ScalarType::Double : ScalarType::Float;
      partial_sums = torch::stable::new_empty(weight, {count}, dtype);
    }
    auto* scratch = partial_sums ? static_cast<Acc<T>*>(partial_sums->mutable_data_ptr()) : nullptr;
    launch(job, scratch, static_cast<cudaStream_t>(stream));

    const cudaError_t error = cudaGetLastError();
    STD_TORCH_CHECK(error == cudaSuccess, "the CUDA kernel did not start: ", cudaGetErrorString(error));
  }
};

}  // namespace

STABLE_TORCH_LIBRARY_IMPL(mvcn_fast, CUDA, library) {
  Ops<Backend>::register_in(library);
}

}  // namespace mvcn::cuda
