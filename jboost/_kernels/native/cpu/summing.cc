#include "summing.h"

#include <optional>

#include "sparse_walking.h"

namespace {

// Adds up one group's trees for some rows. `walk(tree, sums, found)` either adds to their sums or calls found(i, leaf)
// for each, and may do so for up to a band more.
template <class Reader, class Walk>
INLINE void sum_group(const SumLeaves& call, i64 which, const Reader read, i64 begin, int count, Walk walk) {
  const i64 model = which / call.groups, group = which % call.groups, width = call.outputs / call.groups;
  const i64 stride = count + kBand;
  std::vector<float> sums(width * stride);
  std::vector<int> leaves(call.is_plain() ? 0 : stride);
  for (i64 nth = 0; nth < call.trees_used(model); nth++) {
    const i64 tree = call.tree(model, group, nth);
    if (call.is_plain()) {
      walk(tree, sums.data(), [own = sums.data(), values = call.values + call.forest.start(tree)](i64 i, int leaf) { own[i] += values[leaf]; });
      continue;
    }
    walk(tree, sums.data(), [own = leaves.data()](i64 i, int leaf) { own[i] = leaf; });
    for (i64 output = 0; output < width; output++) {
      const i64 first = call.first_value(model, group + output, nth);
      float* own = &sums[output * stride];
      if (call.linear.terms)
        for (int i = 0; i < count; i++) own[i] += call.leaf_value(first + leaves[i], read, begin + i);
      else
        for (int i = 0; i < count; i++) own[i] += call.values[first + leaves[i]];
    }
  }
  for (i64 output = 0; output < width; output++)
    std::copy_n(&sums[output * stride], count, call.sums + (which * width + output) * call.rows + begin);
}

// Does what `BandForest::walk_row` does, for any trees.
__attribute__((flatten)) void walk_row(const SumLeaves& call, const i64* trees, const float* row, int* leaves, float* values) {
  i64 roots[kAbreast];
  for (int i = 0; i < kAbreast; i++) roots[i] = call.forest.start(trees[i]);
  with_sets_if_any(call.forest, [&](const Forest own) {
    walk_abreast(own, [&](int i) { return roots[i]; }, [=](int, int feature) { return row[feature]; },
                 [&](int i, int leaf) { leaves[i] = leaf, values[i] = call.values[roots[i] + leaf]; });
  });
}

// For too few rows to walk side by side. Each row goes down several trees side by side instead.
void sum_few_rows(const SumLeaves call, const BandForest* bands, i64 model) {
  static_assert(kGroup == kAbreast && kAbreast <= kBand);
  const FloatReader read(call.matrix);
  const i64 rows = call.matrix.rows(), width = call.outputs / call.groups, used = call.trees_used(model);
  const std::unique_ptr<u32[]> keys(bands ? new u32[read.features * kBand] : nullptr);
  for (i64 row = 0; bands && row < rows; row++)
    for (i64 f = 0; f < read.features; f++) keys[f * kBand + row] = key_of(read(row, f));
  float* sums = call.sums + model * call.outputs * call.rows;
  for (i64 output = 0; output < call.outputs; output++) std::fill_n(sums + output * call.rows, rows, 0.f);
  for (i64 group = 0; group < call.groups; group++)
    for (i64 first = 0; first < used; first += kAbreast) {
      const int count = lesser<i64>(kAbreast, used - first);
      i64 trees[kAbreast];  // the last fills the spare places
      for (int i = 0; i < kAbreast; i++) {
        const i64 nth = first + lesser(i, count - 1);
        trees[i] = call.parallel == 1 ? (model * call.rounds + nth) * call.groups + group : call.tree(model, group, nth);  // spares a division
      }
      const bool has_steps = bands && std::all_of(trees, trees + count, [=](i64 tree) { return bands->has_plain_steps(tree); });
      for (i64 row = 0; row < rows; row++) {
        int leaves[kAbreast];
        float values[kAbreast];
        if (has_steps) bands->walk_row(trees, &keys[row], leaves, values);
        else walk_row(call, trees, read.address(row, 0), leaves, values);
        for (i64 output = group; output < group + width; output++) {
          float sum = sums[output * call.rows + row];
          if (call.is_plain())
            for (int i = 0; i < count; i++) sum += values[i];
          else
            for (int i = 0; i < count; i++) sum += call.leaf_value(call.first_value(model, output, first + i) + leaves[i], read, row);
          sums[output * call.rows + row] = sum;
        }
      }
    }
}

void sum_bands(const SumLeaves& call, const BandForest& bands, const Threads& threads) {
  const i64 rows = call.matrix.rows(), features = call.matrix.features(), n_sums = call.models * call.groups;
  const i64 block = std::clamp<i64>(lesser<i64>(32768 / bands.key_columns(), rows / 8) / kBand, 1, 16) * kBand;
  threads.run(ceil_div(rows, block), n_sums * call.trees_used(0) * rows * 2, [&](i64 task) {
    const i64 begin = task * block, count = lesser(block, rows - begin);
    struct alignas(64) Line { u32 keys[kBand]; };
    std::vector<Line> lines(block / kBand * bands.key_columns());
    u32* keys = reinterpret_cast<u32*>(lines.data());
    const FloatReader read(call.matrix);
    vectorized<write_keys>(read.address(begin, 0), count, features, bands.key_columns(), keys);
    for (i64 which = 0; which < n_sums; which++)
      sum_group(call, which, read, begin, count, [&](i64 tree, float* sums, auto found) { bands.walk(tree, keys, count, sums, found); });
  });
}

}  // namespace

void add_up_leaves(const SumLeaves& call, const BandForest* bands, const Threads& threads) {
  const i64 rows = call.matrix.rows(), blocks = ceil_div(rows, kBlock), n_sums = call.models * call.groups;
  const i64 nanoseconds = n_sums * call.trees_used(0) * rows * kNanosecondsAbreast;
  const bool is_dense_floats = call.matrix.item_size == 4 && !call.matrix.starts;
  // Spreading a row out costs about as much as a few searches of it.
  if (call.matrix.starts && !call.matrix.offsets && call.is_plain() && call.trees_used(0) >= 4) return sum_leaves_spread(call, threads);
  if (is_dense_floats && rows < kAbreast)
    return threads.run(call.models, nanoseconds, [&](i64 model) { sum_few_rows(call, bands, model); });
  if (is_dense_floats && bands) return sum_bands(call, *bands, threads);
  with_reader(call.matrix, [&](auto read) {
    threads.run(n_sums * blocks, nanoseconds, [&](i64 task) {
      const i64 begin = task % blocks * kBlock, end = lesser(begin + kBlock, rows);
      sum_group(call, task / blocks, read, begin, end - begin, [&](i64 tree, float*, auto found) {
        walk_tree(call.forest.from(tree), read, begin, end, [=](i64 row, int leaf) { found(row - begin, leaf); });
      });
    });
  });
}

CPU_KERNEL(sum_leaves, SumLeaves) {
  call.clear_padding();
  std::optional<BandForest> bands;
  if (call.matrix.item_size == 4 && suits_bands(call) && steps_pay(call.matrix, call.forest)) bands.emplace(call, threads);
  add_up_leaves(call, bands ? &*bands : nullptr, threads);
}

CPU_KERNEL(sum_unchecked_leaves, SumUncheckedLeaves) {
  const i64 sums = call.models * call.outputs * call.rows;
  threads.run(sums, 10 * sums * call.rounds * call.parallel, [&](i64 task) {
    const i64 row = task % call.rows, output = task / call.rows % call.outputs, model = task / call.rows / call.outputs;
    float sum = 0;
    for (i64 round = 0; round < lesser<i64>(call.n_rounds[model], call.rounds); round++)
      for (i64 nth = 0; nth < call.parallel; nth++)
        sum += call.leaf_value(((model * call.rounds + round) * call.outputs + output) * call.parallel + nth,
                               call.table + row * call.features);
    call.sums[task] = sum;
  });
}
