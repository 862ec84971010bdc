// From tensors to a Job. Only PyTorch's stable ABI is used, so one build runs on torch 2.10 and later.
// The schemas are defined in mvcn_fast/_tensors/native.py.
#pragma once

#include <torch/csrc/stable/library.h>
#include <torch/csrc/stable/tensor.h>

#include <optional>

#include "job.h"

namespace mvcn {

using torch::headeronly::ScalarType;
using torch::stable::Tensor;

// mvcn_fast.ops explains bad arguments to users; these checks keep a direct call of torch.ops within bounds.
inline void check_bias(const Tensor& bias, const Tensor& weight) {
  STD_TORCH_CHECK(bias.dim() == 1 && bias.size(0) == weight.size(0), "bias must have one value per row of weight");
  STD_TORCH_CHECK(bias.scalar_type() == weight.scalar_type(), "bias must have the dtype of weight");
  STD_TORCH_CHECK(bias.device() == weight.device(), "bias must be on the device of weight");
}

template <typename T>
Rows<T> rows_of(const Tensor& weight, const std::optional<Tensor>& bias) {
  return {
      static_cast<T*>(weight.mutable_data_ptr()),
      bias ? static_cast<T*>(bias->mutable_data_ptr()) : nullptr,
      weight.size(0),
      weight.size(1),
      weight.stride(0),
      weight.stride(1),
      bias ? bias->stride(0) : 0,
  };
}

// The three ops, for a Backend with `template <typename T> static void run(const Job<T>&, const Tensor& weight)`.
template <typename Backend>
struct Ops {
  static void center_novel(Tensor weight, int64_t n_base) {
    dispatch(weight, n_base, std::nullopt, /*center=*/true, Rescale::None);
  }

  static void balance(Tensor weight, int64_t n_base, std::optional<Tensor> bias, bool rescale_novel) {
    dispatch(weight, n_base, bias, /*center=*/false, rescale_novel ? Rescale::Novel : Rescale::Base);
  }

  static void normalize(Tensor weight, int64_t n_base, std::optional<Tensor> bias, bool rescale_novel) {
    dispatch(weight, n_base, bias, /*center=*/true, rescale_novel ? Rescale::Novel : Rescale::Base);
  }

  template <typename Library>
  static void register_in(Library& library) {
    library.impl("center_novel_", TORCH_BOX(&center_novel));
    library.impl("balance_", TORCH_BOX(&balance));
    library.impl("normalize_", TORCH_BOX(&normalize));
  }

 private:
  static void dispatch(
      const Tensor& weight, int64_t n_base, const std::optional<Tensor>& bias, bool center, Rescale rescale) {
    STD_TORCH_CHECK(weight.dim() == 2, "weight must be 2-D");
    STD_TORCH_CHECK(0 <= n_base && n_base <= weight.size(0), "n_base must be between 0 and the number of rows");
    if (bias) {
      check_bias(*bias, weight);
    }
    const auto run_as = [&](auto scalar) {
      const auto job = plan(rows_of<decltype(scalar)>(weight, bias), n_base, center, rescale);
      if (job.kept.count > 0) {
        Backend::run(job, weight);
      }
    };
    switch (weight.scalar_type()) {
      case ScalarType::Float:
        return run_as(float{});
      case ScalarType::Double:
        return run_as(double{});
      case ScalarType::Half:
        return run_as(Half{});
      case ScalarType::BFloat16:
        return run_as(BFloat16{});
      default:
        STD_TORCH_CHECK(false, "weight must be float16, bfloat16, float32 or float64");
    }
  }
};

}  // namespace mvcn
