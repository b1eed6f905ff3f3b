// Sends rows down trees.
#include <memory>

#include "range_tests.h"
#include "sparse_walking.h"
#include "steps.h"

namespace {

constexpr int kBlock = 256;  // rows that stay in cache while the trees pass
constexpr int kAbreast = 16;

// Calls found(row, leaf) for rows [begin, end). They descend side by side without branches, so their loads overlap.
template <class Reader, class Found>
INLINE void walk(const Forest tree, const Reader read, i64 begin, i64 end, Found found) {
  for (; begin + kAbreast <= end; begin += kAbreast) {
    int nodes[kAbreast] = {};
    for (int leaves = 0; leaves >= 0;) {
      leaves = -1;
#pragma GCC unroll 16
      for (int i = 0; i < kAbreast; i++) {
        const Route route = tree.routes[nodes[i]];
        const int next = route.left + goes_right(read(begin + i, route.feature), route, tree.sets, nodes[i]);
        nodes[i] = greater(nodes[i], next);  // a leaf's `next` is at most 0
        leaves &= tree.routes[nodes[i]].left;
      }
    }
    for (int i = 0; i < kAbreast; i++) found(begin + i, nodes[i]);
  }
  for (; begin < end; begin++) found(begin, tree.leaf(read, begin));
}

// Lets the compiler drop the categorical test from the loop.
template <class Reader, class Found>
void walk_tree(const Forest& tree, const Reader& read, i64 begin, i64 end, Found found) {
  if (tree.sets.bitset_words) walk(tree, read, begin, end, found);
  else walk({tree.routes, {}, tree.nodes, nullptr}, read, begin, end, found);
}

// One tree reads long rows too thinly for the processor to fetch ahead. The next rows will want much the same features.
struct FetchingReader {
  FloatReader read;

  INLINE float operator()(i64 row, u32 feature) const {
    __builtin_prefetch(read.address(row, feature) + kAbreast * read.features);
    return read(row, feature);
  }
};

// Steps cost about a walk of one row for each node, and hold 32-bit offsets.
bool steps_pay(const Matrix& matrix, const Forest& forest) {
  return !matrix.starts && forest.nodes < 1 << 24 && matrix.rows() >= greater<i64>(nodes_in_use(forest) / 4, kGroup);
}

template <class Node>
struct StepForest {
  std::unique_ptr<Node[]> steps;
  std::vector<Outline> outlines;
};

// Writes the steps of the first trees of each model, as many as `trees_used(model)`.
template <class Node, class Key, class TreesUsed, class OffsetOf>
StepForest<Node> steps_of(const Forest& forest, i64 models, i64 trees, TreesUsed trees_used, const Threads& threads, OffsetOf offset_of) {
  StepForest<Node> result = {std::unique_ptr<Node[]>(new Node[forest.start(models * trees)]), std::vector<Outline>(models * trees)};
  threads.run(models * trees, 4 * models * trees_used(0) * nodes_in_use(forest), [&](i64 tree) {
    if (tree % trees >= trees_used(tree / trees)) return;
    Forest own = forest.from(tree);
    own.nodes = nodes_in_use(own);
    result.outlines[tree] = outline_of(own);
    write_steps<Key>(own, &result.steps[forest.start(tree)], offset_of);
  });
  return result;
}

// Finds leaves by steps, for tiles of bytes.
template <class Node>
void find_leaves_by_steps(const FindLeaves& call, const Threads& threads) {
  constexpr i64 kRows = 32 * kBlock;
  const DenseReader<u8> read = {call.matrix};
  const u8* bins = read.address(0, 0);
  const auto forest = steps_of<Node, u8>(call.forest, 1, call.trees, [&](i64) { return call.trees; }, threads,
                                         [&](int f) { return read.address(0, f) - bins; });
  const i64 rows = call.matrix.rows();
  threads.run(ceil_div(rows, kRows) * call.trees, call.trees * rows * 4, [&](i64 task) {
    const FindLeaves own = call;  // stores of bytes could change anything that is not local
    const i64 tree = task % own.trees, end = lesser((task / own.trees + 1) * kRows, rows);
    const Node* steps = &forest.steps[own.forest.start(tree)];
    i64 row = task / own.trees * kRows;
    for (; row + kGroup <= end; row += kGroup)
      descend<kTile>(steps, forest.outlines[tree].depth, bins + row * kTile, nullptr,
                     [&](int i, int leaf) { own.store(tree, row + i, leaf); });
    for (; row < end; row++) own.store(tree, row, own.forest.from(tree).leaf(read, row));
  });
}

template <class Leaf>
INLINE void test_rows(const FindLeaves& call, const RangeTests& tests, i64 tree, i64 begin, i64 end) {
  const i64 last = call.matrix.rows() - RangeTests::kRows;
  for (i64 row = begin; row < end; row += RangeTests::kRows) {
    const i64 first = lesser(row, last);  // the last rows overlap those before
    Leaf* __restrict leaves = static_cast<Leaf*>(call.leaves) + tree * call.rows + first;
    tests.run(call.columns + first, call.matrix.tile_stride / kTile, [=](int i, int leaf) { leaves[i] = leaf; });
  }
}

// Finds leaves by trying every split, if the trees are small enough, and says whether it has.
bool find_leaves_by_ranges(const FindLeaves& call, const Threads& threads) {
  const i64 rows = call.matrix.rows(), blocks = greater<i64>(rows / (16 * RangeTests::kRows), 1);
  if (!call.columns || call.item_size > 2 || rows < RangeTests::kRows) return false;
  std::vector<RangeTests> tests;
  for (i64 tree = 0; tree < call.trees; tree++)
    if (!tests.emplace_back(call.forest.from(tree)).pays()) return false;
  threads.run(blocks * call.trees, call.trees * rows, [&](i64 task) {
    const i64 tree = task % call.trees, block = task / call.trees, begin = block * 16 * RangeTests::kRows;
    const i64 end = block + 1 == blocks ? rows : begin + 16 * RangeTests::kRows;
    if (call.item_size == 1) vectorized<test_rows<u8>>(call, tests[tree], tree, begin, end);
    else vectorized<test_rows<u16>>(call, tests[tree], tree, begin, end);
  });
  return true;
}

// Lays rows of floats out as [band][feature][row of the band].
INLINE void write_keys(const float* values, i64 rows, i64 features, u32* keys) {
  for (i64 row = 0; row < rows; row++)
    for (i64 f = 0; f < features; f++)
      keys[(row / kBand * features + f) * kBand + row % kBand] = bits_as<u32>(values[row * features + f]);
  for (i64 i = 0; i < ceil_div(rows, kBand) * kBand * features; i++) keys[i] = key_of(bits_as<float>(keys[i]));
}

// Takes a band of rows through the top levels of a tree, and leaves each one's node in `at`, in bytes.
INLINE void pass_top_levels(const Step* steps, const Outline& outline, const u32* __restrict keys, u32* __restrict at) {
  std::fill_n(at, kBand, 0);
  for (const u32 node : outline.top_splits) {
    const Step step = steps[node];
    const u32 here = node * sizeof(Step), *column = keys + step.offset;
    for (int i = 0; i < kBand; i++) {  // masks, because a branch would keep the loop from being vectorized
      const u32 right = -u32(column[i] - step.first <= step.span) & u32(sizeof(Step));
      at[i] += -u32(at[i] == here) & (step.left - here + right);
    }
  }
}

// Calls found(row, leaf) for the first rows of a block, rounded up to whole groups.
template <class Found>
void walk_bands(const Step* steps, const Outline& outline, const u32* keys, i64 features, int rows, Found found) {
  for (int band = 0; band < rows; band += kBand) {
    alignas(64) u32 at[kBand];
    vectorized<pass_top_levels>(steps, outline, keys + band * features, at);
    for (int row = 0; row < lesser(kBand, rows - band); row += kGroup)
      descend<1>(steps, outline.depth - top_depth(), keys + band * features + row, at + row,
                 [=](int i, int leaf) { found(band + row + i, leaf); });
  }
}

// Adds up one group's trees for some rows. `walk(tree, found)` calls found(i, leaf) for each, and for up to a group more.
template <class Reader, class Walk>
INLINE void sum_group(const SumLeaves& call, i64 which, const Reader read, i64 begin, int count, Walk walk) {
  const i64 model = which / call.groups, group = which % call.groups, width = call.outputs / call.groups;
  const i64 stride = count + kGroup;
  std::vector<float> sums(width * stride);
  std::vector<int> leaves(call.is_plain() ? 0 : stride);
  for (i64 nth = 0; nth < call.trees_used(model); nth++) {
    const i64 tree = call.tree(model, group, nth);
    if (call.is_plain()) {
      walk(tree, [own = sums.data(), values = call.values + call.forest.start(tree)](i64 i, int leaf) { own[i] += values[leaf]; });
      continue;
    }
    walk(tree, [own = leaves.data()](i64 i, int leaf) { own[i] = leaf; });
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

void sum_leaves_by_steps(const SumLeaves& call, const Threads& threads) {
  const i64 rows = call.matrix.rows(), features = call.matrix.features(), n_sums = call.models * call.groups;
  const i64 block = std::clamp<i64>(lesser<i64>(32768 / features, rows / 8) / kBand, 1, 16) * kBand;
  const auto forest = steps_of<Step, u32>(call.forest, call.models, call.rounds * call.groups * call.parallel,
                                          [&](i64 model) { return call.trees_used(model) * call.groups; }, threads,
                                          [](int feature) { return feature * kBand; });
  threads.run(ceil_div(rows, block), n_sums * call.trees_used(0) * rows * 4, [&](i64 task) {
    const i64 begin = task * block, count = lesser(block, rows - begin);
    std::vector<u32> keys(block * features);
    const FloatReader read(call.matrix);
    vectorized<write_keys>(read.address(begin, 0), count, features, keys.data());
    for (i64 which = 0; which < n_sums; which++)
      sum_group(call, which, read, begin, count, [&](i64 tree, auto found) {
        walk_bands(&forest.steps[call.forest.start(tree)], forest.outlines[tree], keys.data(), features, count, found);
      });
  });
}

}  // namespace

CPU_KERNEL(find_leaves, FindLeaves) {
  const i64 rows = call.matrix.rows();
  for (i64 tree = 0; tree < call.trees; tree++)
    memset(static_cast<u8*>(call.leaves) + (tree * call.rows + rows) * call.item_size, 0, (call.rows - rows) * call.item_size);
  if (find_leaves_by_ranges(call, threads)) return;
  const bool fits_offsets = !(ceil_div(call.matrix.features(), kTile) * call.matrix.tile_stride >> 32);
  if (call.matrix.item_size == 1 && steps_pay(call.matrix, call.forest) && fits_offsets)
    return (call.forest.sets.bitset_words ? find_leaves_by_steps<SetStep> : find_leaves_by_steps<Step>)(call, threads);
  constexpr i64 kRows = 8 * kBlock;
  const i64 blocks = ceil_div(rows, kRows);
  const auto walk_blocks = [&](auto read) {
    threads.run(blocks * call.trees, call.trees * rows * 8, [&](i64 task) {
      const i64 tree = task % call.trees, begin = task / call.trees * kRows;
      walk_tree(call.forest.from(tree), read, begin, lesser(begin + kRows, rows),
                [call, tree](i64 row, int leaf) { call.store(tree, row, leaf); });
    });
  };
  if (call.matrix.item_size == 4 && !call.matrix.starts && call.matrix.features() > 32) walk_blocks(FetchingReader{FloatReader(call.matrix)});
  else with_reader(call.matrix, walk_blocks);
}

CPU_KERNEL(sum_leaves, SumLeaves) {
  const i64 rows = call.matrix.rows(), blocks = ceil_div(rows, kBlock), n_sums = call.models * call.groups;
  // Keys are written for every feature, which a few trees do not repay.
  const bool keys_pay = call.matrix.item_size == 4 && call.matrix.features() < lesser<i64>(16 * n_sums * call.trees_used(0), 1 << 16);
  call.clear_padding();
  // Spreading a row out costs about as much as a few searches of it.
  if (call.matrix.starts && !call.matrix.offsets && call.is_plain() && call.trees_used(0) >= 4) return sum_leaves_spread(call, threads);
  if (keys_pay && !call.forest.sets.bitset_words && steps_pay(call.matrix, call.forest)) return sum_leaves_by_steps(call, threads);
  with_reader(call.matrix, [&](auto read) {
    threads.run(n_sums * blocks, n_sums * call.trees_used(0) * rows * 8, [&](i64 task) {
      const i64 begin = task % blocks * kBlock, end = lesser(begin + kBlock, rows);
      sum_group(call, task / blocks, read, begin, end - begin, [&](i64 tree, auto found) {
        walk_tree(call.forest.from(tree), read, begin, end, [=](i64 row, int leaf) { found(row - begin, leaf); });
      });
    });
  });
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
