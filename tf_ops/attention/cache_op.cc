// This definition is stored in users' models. An op may only gain attrs that
// have defaults.

#include <algorithm>
#include <cstdint>
#include <initializer_list>

#include "tensorflow/core/framework/op.h"
#include "tensorflow/core/framework/shape_inference.h"
#include "tf_ops/attention/cpu/cache_write.h"
#include "tf_ops/common/op/cpu_device.h"
#include "tf_ops/common/op/dtypes.h"

namespace tf_where {
namespace {

// The places of the inputs. Two or four of `angles` may follow.
enum CacheInput : uint8_t {
  kQuery,
  kKey,
  kValue,
  kKeys,
  kValues,
  kPlaces,
  kSources,
  kAngles
};

absl::Status Require(bool holds, const char* remedy) {
  return holds ? absl::OkStatus()
               : absl::InvalidArgumentError(
                     absl::StrCat("InplaceCacheWrite: pass ", remedy, "."));
}

bool HasElements(const Tensor& tensor, std::initializer_list<int64_t> sides) {
  TensorShape shape;
  return TensorShape::BuildTensorShape(sides, &shape).ok() &&
         shape.num_elements() == tensor.NumElements();
}

const int32_t* IndicesOf(const Tensor& tensor) {
  return static_cast<const int32_t*>(tensor.data());
}

bool AreBelow(const Tensor& indices, int64_t limit) {
  return std::all_of(IndicesOf(indices),
                     IndicesOf(indices) + indices.NumElements(),
                     [&](int32_t i) { return i >= 0 && i < limit; });
}

class CacheWriteKernel : public OpKernel {
 public:
  explicit CacheWriteKernel(OpKernelConstruction* ctx) : OpKernel(ctx) {
    OP_REQUIRES_OK(ctx, ctx->GetAttr("heads", &heads_));
  }

  void Compute(OpKernelContext* ctx) override { OP_REQUIRES_OK(ctx, Run(ctx)); }

 private:
  absl::Status Check(OpKernelContext* ctx) const {
    const Tensor& keys = ctx->input(kKeys);
    const Tensor& values = ctx->input(kValues);
    const Tensor& sources = ctx->input(kSources);
    TF_RETURN_IF_ERROR(Require(
        keys.dims() == 3 && values.dims() == 3 && sources.dims() == 2 &&
            keys.dim_size(0) == values.dim_size(0) && sources.dim_size(0) > 0 &&
            keys.dim_size(0) % sources.dim_size(0) == 0,
        "sources as [batch, T], and both caches as [batch * slots, kv_heads, "
        "depth]"));
    TF_RETURN_IF_ERROR(
        Require(keys.NumElements() == 0 || keys.data() != values.data(),
                "two caches that share no memory"));
    const int64_t count = ctx->input(kPlaces).NumElements();
    const int64_t depth = keys.dim_size(2);
    const int angles = ctx->num_inputs() - kAngles;
    bool fits =
        HasElements(ctx->input(kQuery), {count, heads_, depth}) &&
        HasElements(ctx->input(kKey), {count, keys.dim_size(1), depth}) &&
        HasElements(ctx->input(kValue),
                    {count, values.dim_size(1), values.dim_size(2)});
    for (int i = 0; i < angles; ++i)
      fits = fits && HasElements(ctx->input(kAngles + i), {count, depth});
    TF_RETURN_IF_ERROR(Require(fits, "one token of each input for each place"));
    TF_RETURN_IF_ERROR(Require(angles == 0 || (angles == 4 && depth % 2 == 0),
                               "no angles, or four and an even depth"));
    return Require(AreBelow(ctx->input(kPlaces), keys.dim_size(0)) &&
                       AreBelow(sources, count),
                   "places within the caches, and sources among the tokens");
  }

  absl::Status Run(OpKernelContext* ctx) const {
    TF_RETURN_IF_ERROR(Check(ctx));
    const Tensor& sources = ctx->input(kSources);
    const Tensor& places = ctx->input(kPlaces);
    const int64_t batch = sources.dim_size(0);
    const auto copy = [&](int input, const Tensor& to) {
      const bool turns = input != kValue && ctx->num_inputs() > kAngles;
      const int angle = kAngles + 2 * input;
      return cpu::HeadCopy{FloatTypeOf(to.dtype()),
                           to.dim_size(2),
                           to.dim_size(3),
                           ctx->input(input).data(),
                           turns ? ctx->input(angle).data() : nullptr,
                           turns ? ctx->input(angle + 1).data() : nullptr,
                           to.data()};
    };
    TensorShape shape;
    TF_RETURN_IF_ERROR(TensorShape::BuildTensorShape(
        {batch, sources.dim_size(1), heads_, ctx->input(kKeys).dim_size(2)},
        &shape));
    Tensor* queries = nullptr;
    TF_RETURN_IF_ERROR(AllocateOutput(ctx, kQuery, shape, &queries));
    const CpuDevice device(ctx);
    cpu::GatherHeads(copy(kQuery, *queries), IndicesOf(sources),
                     sources.NumElements(), device.workers());
    for (const int input : {kKey, kValue}) {
      const Tensor& cache = ctx->input(input - kKey + kKeys);
      TF_RETURN_IF_ERROR(
          TensorShape::BuildTensorShape({batch, cache.dim_size(0) / batch,
                                         cache.dim_size(1), cache.dim_size(2)},
                                        &shape));
      Tensor view;
      TF_RETURN_IF_ERROR(view.BitcastFrom(cache, cache.dtype(), shape));
      cpu::ScatterHeads(copy(input, view), IndicesOf(places),
                        places.NumElements(), device.workers());
      ctx->set_output(input, std::move(view));
    }
    return absl::OkStatus();
  }

  int64_t heads_ = 0;
};

}  // namespace

// By the "Inplace" in its name, Grappler knows not to merge or fold it.
TF_WHERE_REGISTER_CPU("TfWhere>InplaceCacheWrite", CacheWriteKernel);
REGISTER_OP("TfWhere>InplaceCacheWrite")
    .Input("query: T")
    .Input("key: T")
    .Input("value: T")
    .Input("key_cache: T")
    .Input("value_cache: T")
    .Input("places: int32")
    .Input("sources: int32")
    .Input("angles: num_angles * T")
    .Output("queries: T")
    .Output("keys: T")
    .Output("values: T")
    .Attr("T: {half, bfloat16, float, double}")
    .Attr("num_angles: int >= 0")
    .Attr("heads: int >= 0")
    .SetShapeFn([](tensorflow::shape_inference::InferenceContext* c) {
      for (int i = 0; i < c->num_outputs(); ++i)
        c->set_output(i, c->UnknownShapeOfRank(4));
      return absl::OkStatus();
    })
    .Doc(R"doc(
Writes new tokens into the very tensors of a cache, and lays out their attention.

It has no gradient, and does not run under XLA.

query: Of any shape, with the elements of [N, heads, depth].
key: Likewise [N, kv_heads, depth].
value: Likewise [N, kv_heads, value_depth].
key_cache: Has the shape [batch * slots, kv_heads, depth].
value_cache: Has the shape [batch * slots, kv_heads, value_depth].
places: For each of the N tokens, its index in the caches.
sources: Has the shape [batch, T]: the token of each query.
angles: None, or cos and sin for the query and then for the key, each with the
  elements of [N, depth]. A head x becomes x * cos + y * sin, where y is x with
  its halves swapped.
queries: Has the shape [batch, T, heads, depth].
keys: `key_cache`, as [batch, slots, kv_heads, depth].
values: `value_cache`, likewise.
T: The dtype of the values.
num_angles: 0 or 4.
heads: Those of the query.
)doc");

}  // namespace tf_where
