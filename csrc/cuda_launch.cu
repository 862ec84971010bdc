#include "cuda_kernels.cuh"

namespace mvcn::cuda {

template <typename T>
void launch(const Job<T>& job, Acc<T>* partial_sums, cudaStream_t stream) {
  run(job, partial_sums, [stream](auto kernel, unsigned blocks, unsigned threads, auto... arguments) {
    kernel<<<blocks, threads, 0, stream>>>(arguments...);
  });
}

template void launch(const Job<float>&, float*, cudaStream_t);
template void launch(const Job<double>&, double*, cudaStream_t);
template void launch(const Job<Half>&, float*, cudaStream_t);
template void launch(const Job<BFloat16>&, float*, cudaStream_t);

}  // namespace mvcn::cuda
